package flight

import (
	"slices"

	"github.com/levee/levee/internal/budget"
	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/local"
)

// A Source is where an answer came from.
type Source uint8

// The sources.
const (
	Local Source = iota + 1
	Redis
	Origin
)

// An Answer is an entry or an error.
type Answer[V any] struct {
	Entry  *local.Entry[V]
	Source Source
	Err    error
}

// A Flight is one attempt to answer a key. The methods in this file are for the
// goroutine that flies it; those in interest.go are for its callers.
type Flight[K comparable, V any] struct {
	Key   K
	table *Table[K, V]
	slot  *slot[K, V]

	done   chan struct{}
	answer Answer[V] // set before done is closed

	// The table's lock guards the rest.
	ended     bool
	committed bool // it is one of slot.committed
	outdated  bool // the key has been fenced since its last Look or Commit
	signalled bool // since then, something has happened that is worth another look
	failures  int  // loads of the key that have failed elsewhere while it waited
	wake      chan<- struct{}

	callers [budget.Classes]int
	lenders []*budget.Permit
	kept    bool         // it goes on with no callers
	floor   budget.Class // and then has this priority

	backup   Answer[V]     // the best copy known, for when the origin cannot answer
	offerEnd clock.Instant // until then, callers may take it and leave
	offers   chan struct{} // closed at the next offer
}

func (f *Flight[K, V]) attached() bool { return f.slot.current == f }

func (f *Flight[K, V]) signal() {
	f.signalled = true
	f.rouse()
}

func (f *Flight[K, V]) rouse() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

// Look comes before each read of Redis that may be handed to Hit or Hold.
func (f *Flight[K, V]) Look() {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	f.outdated, f.signalled = false, false
}

// Hit ends the flight with a new entry that was read without a load. It does
// nothing and reports false if callers who came after a write may have joined
// since the read began.
func (f *Flight[K, V]) Hit(a Answer[V]) bool {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	if f.attached() {
		if f.outdated {
			return false
		}
		f.table.local.Put(f.Key, a.Entry)
	}
	f.end(a)
	return true
}

// Hold keeps a new entry, read from Redis, as the backup and the local copy. It
// does nothing and reports false if the key was written since the read began.
func (f *Flight[K, V]) Hold(e *local.Entry[V]) bool {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	if !f.attached() || f.outdated {
		return false
	}
	f.table.local.Put(f.Key, e)
	f.backup, f.offerEnd = Answer[V]{Entry: e, Source: Redis}, 0
	return true
}

// Reuse ends the flight with its backup, if that is not doubted and the time that
// until gives for it has not come.
func (f *Flight[K, V]) Reuse(until func(K, *local.Entry[V]) clock.Instant) bool {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	e := f.backup.Entry
	if e == nil || f.table.local.Doubted(e) || clock.Now() >= until(f.Key, e) {
		return false
	}
	f.end(f.backup)
	return true
}

// Offer lets callers take the backup instead of waiting, up to the time that
// until gives for it. The flight then goes on without them, to replace it.
func (f *Flight[K, V]) Offer(until func(K, *local.Entry[V]) clock.Instant) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	if f.backup.Entry == nil {
		return
	}
	if end := until(f.Key, f.backup.Entry); end > max(f.offerEnd, clock.Now()) {
		f.offerEnd, f.kept = end, true
		if f.offers != nil {
			close(f.offers)
			f.offers = nil
		}
	}
}

// Commit comes before a flight asks for a lease or loads. It reports false if the
// key already has its fill of loads; the flight is signalled when one ends.
func (f *Flight[K, V]) Commit() bool {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	f.outdated, f.signalled = false, false
	if !f.mayCommit() {
		return false
	}
	if !f.committed {
		f.committed = true
		f.slot.committed = append(f.slot.committed, f)
	}
	return true
}

func (f *Flight[K, V]) mayCommit() bool { return f.committed || len(f.slot.committed) < maxLoads }

// Uncommit comes after a flight has lost the lease. One that has been detached
// stays committed, or nothing would count it.
func (f *Flight[K, V]) Uncommit() {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	if f.attached() {
		f.uncommit()
	}
}

func (f *Flight[K, V]) uncommit() {
	if !f.committed {
		return
	}
	f.committed = false
	f.slot.committed = slices.DeleteFunc(f.slot.committed, func(g *Flight[K, V]) bool { return g == f })
	if next := f.slot.current; next != nil && next != f {
		next.signal()
	}
}

// A Change is what the end of a load does to the local tier.
type Change uint8

// The changes.
const (
	Leave Change = iota
	Store
	Drop
)

// End answers the callers. Unless the flight has been detached, it first makes
// the change, so that no caller can find both the flight and the entry missing.
func (f *Flight[K, V]) End(a Answer[V], change Change) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	switch {
	case !f.attached():
	case change == Store:
		f.table.local.Put(f.Key, a.Entry)
	case change == Drop:
		f.table.local.Drop(f.Key)
	}
	f.end(a)
}

func (f *Flight[K, V]) end(a Answer[V]) {
	t := f.table
	if f.attached() {
		f.slot.current = nil
	}
	f.uncommit()
	t.tidy(f.Key, f.slot)
	f.answer, f.ended = a, true
	close(f.done)
	if t.flights--; t.flights == 0 && t.closed {
		close(t.drained)
	}
}

// A Status is what a waiting flight needs to know to go on.
type Status struct {
	Abandoned bool // nobody wanted it any more, and it has ended
	Signalled bool
	MayCommit bool
	Failures  int
	Need      budget.Need
}

// Poll returns the flight's status, and has wake receive when it next changes.
// A flight that nobody wants is ended here, under the lock that Join takes.
func (f *Flight[K, V]) Poll(wake chan<- struct{}) Status {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	f.wake = wake
	s := Status{Signalled: f.signalled, MayCommit: f.mayCommit(), Failures: f.failures, Abandoned: !f.kept}
	s.Need.Class = f.floor
	for class, n := range f.callers {
		if n > 0 {
			s.Abandoned, s.Need.Class = false, max(f.floor, budget.Class(class))
		}
	}
	s.Need.Lenders = slices.Clone(f.lenders)
	if s.Abandoned {
		f.end(Answer[V]{Err: ErrClosed})
	}
	return s
}

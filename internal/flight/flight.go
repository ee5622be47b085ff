package flight

import (
	"slices"
	"sync/atomic"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/origin"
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
	// BuiltOnStale says that the loader has read a stale copy or a Fallback from another cache.
	BuiltOnStale bool
	Err          error
}

// A Flight is one attempt to answer a key. The methods in this file are for the
// goroutine that drives it; those in waiter.go are for its callers.
type Flight[K comparable, V any] struct {
	Key        K
	shard      *shard[K, V]
	state      *keyState[K, V]
	firstState keyState[K, V] // saves an allocation when the flight is its key's only one

	bornAfter atomic.Int64 // see demand.go; it changes under the shard's lock
	ended     atomic.Bool  // once set, answer may be read without the lock

	// The shard's lock guards the rest.
	answer   Answer[V]
	answered bool
	filling  bool          // its load is over, so whoever joins now is a latecomer
	changed  chan struct{} // made when a caller waits; closed at an answer, a stale offer or the end

	outdated                    bool // the key has been fenced since BeginRead or ReserveLoadSlot
	signalled                   bool // since then, something has happened that is worth a new read
	peerFailures, peersWithheld int16
	wake                        chan<- struct{}

	callers    [origin.Classes]int32
	tenants    tenants
	loans      []*origin.Loan
	unattended bool         // it goes on with no callers
	minClass   origin.Class // and then has this priority

	// These say what any caller so far has demanded. A choosy one may be unable to take the copy.
	skipsLocal, patient, choosy bool

	copySource        Source
	copy              *local.Entry[V] // the best one known, for when the origin cannot answer
	staleAllowedUntil clock.Instant   // until then, callers may take the copy and leave
}

// A Deadline gives the time until which an entry may be used for some purpose.
type Deadline[K comparable, V any] func(K, *local.Entry[V]) clock.Instant

func (f *Flight[K, V]) tier() *local.Tier[K, V] { return f.shard.table.local }

func (f *Flight[K, V]) attached() bool { return f.state.current == f }

func (f *Flight[K, V]) holdsLoadSlot() bool { return slices.Contains(f.state.loading[:], f) }

func (f *Flight[K, V]) staleCopy() Answer[V] {
	return Answer[V]{Entry: f.copy.Current(), Source: f.copySource}
}

func (f *Flight[K, V]) signal() {
	f.signalled = true
	f.wakeDriver()
}

func (f *Flight[K, V]) wakeDriver() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *Flight[K, V]) wakeCallers() {
	if f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
}

// BeginRead comes before each read of Redis whose result may be handed to EndWithHit
// or KeepStale. Starting the flight counts as the first call.
func (f *Flight[K, V]) BeginRead() {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	f.outdated, f.signalled = false, false
}

// EndWithHit ends the flight with a new entry that was read without a load.
//
// It does nothing and reports false if the key has been fenced since the read began.
// Otherwise this could happen:
//  1. The flight reads the old value from Redis.
//  2. A write removes it, fences the key and returns.
//  3. A new caller joins the flight, and gets the old value.
//
// A detached flight has no such callers, so it may end with what it has read. No flight
// ends with what a tag has outdated, or what a caller who has just joined would refuse.
func (f *Flight[K, V]) EndWithHit(a Answer[V]) bool {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	if !f.mayEndWith(a) {
		return false
	}
	if f.attached() {
		if f.outdated {
			return false
		}
		f.tier().Put(f.Key, a.Entry)
	}
	f.end(a)
	return true
}

// KeepStale makes an entry from Redis the flight's copy and the local one. It does
// nothing and reports false if the key has been fenced since the read began.
func (f *Flight[K, V]) KeepStale(e *local.Entry[V]) bool {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	if !f.attached() || f.outdated {
		return false
	}
	f.tier().Put(f.Key, e)
	f.copy, f.copySource, f.staleAllowedUntil = e, Redis, 0
	return true
}

// EndWithCopy ends the flight with its copy, if that is verified and its deadline
// has not come.
func (f *Flight[K, V]) EndWithCopy(until Deadline[K, V]) bool {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	if f.copy == nil || !f.mayEndWith(Answer[V]{Entry: f.copy, Source: Local}) || f.tier().Unverified(f.copy) || clock.Now() >= until(f.Key, f.copy) {
		return false
	}
	f.end(Answer[V]{Entry: f.copy, Source: f.copySource})
	return true
}

// AllowStale lets callers take the copy instead of waiting, up to its deadline.
// The flight then goes on without them, to replace it.
func (f *Flight[K, V]) AllowStale(until Deadline[K, V]) {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	if f.copy.Current() == nil {
		return
	}
	if end := until(f.Key, f.copy); end > max(f.staleAllowedUntil, clock.Now()) {
		f.staleAllowedUntil, f.unattended = end, true
		f.wakeCallers()
	}
}

// ReserveLoadSlot comes before a flight asks for a lease or loads, and counts as
// BeginRead. It reports false if other flights hold the key's slots. The flight is
// then signalled when one of them ends.
func (f *Flight[K, V]) ReserveLoadSlot() bool {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	f.outdated, f.signalled = false, false
	if f.holdsLoadSlot() {
		return true
	}
	free := slices.Index(f.state.loading[:], nil)
	if free >= 0 {
		f.state.loading[free] = f
	}
	return free >= 0
}

// ReleaseLoadSlot comes when a flight will not load for now. One that has been
// detached keeps its slot, or nothing would limit the number of such flights.
func (f *Flight[K, V]) ReleaseLoadSlot() {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	if f.attached() {
		f.releaseLoadSlot()
	}
}

func (f *Flight[K, V]) releaseLoadSlot() {
	i := slices.Index(f.state.loading[:], f)
	if i < 0 {
		return
	}
	f.state.loading[i] = nil
	if next := f.state.current; next != nil && next != f {
		next.signal()
	}
}

// AnswerEarly gives a loaded value to the callers who wait, while the flight goes on
// to store it. End must follow, with the same answer.
func (f *Flight[K, V]) AnswerEarly(a Answer[V]) {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	f.filling = true
	if slices.Max(f.callers[origin.Batch:]) == 0 {
		return // nobody is in a hurry, and the old entry can be served until the end
	}
	// A caller who has had the new value must not find the old one on its next read.
	if f.attached() {
		f.tier().Drop(f.Key)
		f.tier().Stamp(a.Entry)
	}
	f.answer, f.answered = a, true
	f.wakeCallers()
}

// A Change is what the end of a flight does to the local tier.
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
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	switch {
	case !f.attached():
	case change == Store:
		f.tier().Put(f.Key, a.Entry)
	case change == Drop:
		f.tier().Drop(f.Key)
	}
	f.end(a)
}

func (f *Flight[K, V]) end(a Answer[V]) {
	if f.attached() {
		f.state.current = nil
	}
	f.releaseLoadSlot()
	f.shard.forgetIfIdle(f.Key, f.state)
	f.answer, f.answered = a, true
	f.ended.Store(true)
	f.wakeCallers()
	if t := f.shard.table; t.flights.Add(-1) == 0 && t.closed {
		close(t.drained)
	}
}

// Ended reports whether the flight has ended.
func (f *Flight[K, V]) Ended() bool { return f.ended.Load() }

// A Status is what the driver of a waiting flight needs to know to go on.
type Status struct {
	Signalled     bool // a write or the end of a lease or load calls for a new read
	SlotFree      bool // ReserveLoadSlot would succeed
	PeerFailures  int  // loads of the key that have failed elsewhere meanwhile
	PeersWithheld int  // and those whose result was only for their own process
	Choosy        bool // a caller may refuse the copy
	Need          origin.Need
}

// Poll returns the flight's status, and has wake receive when that next changes.
func (f *Flight[K, V]) Poll(wake chan<- struct{}) Status {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	f.wake = wake
	s := Status{
		Signalled: f.signalled, SlotFree: f.holdsLoadSlot() || slices.Contains(f.state.loading[:], nil),
		Choosy: f.choosy, PeersWithheld: int(f.peersWithheld),
		PeerFailures: int(f.peerFailures), Need: origin.Need{Class: f.minClass, Loans: slices.Clone(f.loans)},
	}
	for class, n := range f.callers {
		if n > 0 {
			s.Need.Class = max(f.minClass, origin.Class(class))
		}
	}
	s.Need.Tenants = f.tenants.names(s.Need.Class, f.callers[s.Need.Class])
	return s
}

// EndIfAbandoned ends a flight that nobody wants any more. It decides under the lock
// that Join takes, so no caller can slip in between.
func (f *Flight[K, V]) EndIfAbandoned() bool {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	abandoned := !f.unattended && f.callers == [origin.Classes]int32{}
	if abandoned {
		f.end(Answer[V]{})
	}
	return abandoned
}

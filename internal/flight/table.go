// Package flight lets the callers of one key share one attempt to answer it, and
// is the local fence between such attempts and writes.
//
// The invariant: once Fence has returned, neither a later caller nor the local tier
// gets anything that was read, from Redis or the origin, before it. For each key, one
// lock orders its flights, its fences and every change to its local entry.
//
// How a flight is fenced depends on what it is doing. One that has reserved a load
// slot is detached: it answers the callers it has, stores nothing, and later callers
// get a new flight. Any other stays, and only has to throw away what it is reading.
// Detaching those too would be simpler, but a key that is written faster than it
// loads would then pile up flights, each wanting its own load.
package flight

import (
	"errors"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/origin"
	"github.com/levee/levee/internal/wire"
)

const (
	shardCount = 32
	// loadSlots is how many flights of one key may load at once: the one that a write
	// has just outdated, and its successor.
	loadSlots = 2
)

var errFull = errs.Overloaded(errors.New("too many keys are being read at once"))

// A Table holds the flights of one cache.
type Table[K comparable, V any] struct {
	local   *local.Tier[K, V]
	limit   int64
	seed    maphash.Seed
	closed  bool // changed under every shard's lock
	drained chan struct{}
	shards  [shardCount]shard[K, V]
	flights atomic.Int64
}

// A shard is the keys that share a lock.
type shard[K comparable, V any] struct {
	table *Table[K, V]
	mu    sync.Mutex
	keys  map[K]*keyState[K, V]
	_     [40]byte // to the size of a cache line
}

// A keyState is all that is going on for one key.
type keyState[K comparable, V any] struct {
	current *Flight[K, V]            // the one that callers join
	loading [loadSlots]*Flight[K, V] // nil where the slot is free; may include current
	sets    int32                    // calls of Set that are under way
	fences  uint32
}

// NewTable returns a table in front of a tier. Past limit flights, it keeps a bounded
// headroom for some callers; see room.go.
func NewTable[K comparable, V any](tier *local.Tier[K, V], limit int) *Table[K, V] {
	t := &Table[K, V]{local: tier, limit: int64(limit), seed: maphash.MakeSeed(), drained: make(chan struct{})}
	for i := range t.shards {
		t.shards[i].table, t.shards[i].keys = t, make(map[K]*keyState[K, V])
	}
	return t
}

// lock locks the key's shard and returns it.
func (t *Table[K, V]) lock(key K) *shard[K, V] {
	s := &t.shards[maphash.Comparable(t.seed, key)%shardCount]
	s.mu.Lock()
	return s
}

func (t *Table[K, V]) lockAll() (unlock func()) {
	for i := range t.shards {
		t.shards[i].mu.Lock()
	}
	return func() {
		for i := range t.shards {
			t.shards[i].mu.Unlock()
		}
	}
}

// A Role is a caller's part in the flight that it has joined.
type Role uint8

// The roles.
const (
	Starter Role = iota + 1 // it must see the flight to its end
	Joiner
	// Latecomer means that the flight's load is over, and that it waits for Redis to
	// accept the value. Redis may refuse it, so a latecomer waits for the flight's end
	// and then joins again. So does a caller with SkipLocal who finds any flight.
	Latecomer
)

// Join adds an interest to the key's flight, and starts one if there is none.
//
// seen is the local entry that the caller has found too old, if any. If a flight has
// stored a fresh one since, Join returns a flight that has already ended with it.
func (t *Table[K, V]) Join(key K, seen *local.Entry[V], in Interest) (*Flight[K, V], Role, error) {
	s := t.lock(key)
	defer s.mu.Unlock()
	if t.closed {
		return nil, 0, errs.ErrClosed
	}
	k := s.keys[key]
	if k != nil && k.current != nil {
		k.current.add(in)
		k.current.demand(in.Demand, in.Again)
		if k.current.filling || in.SkipLocal && !in.Again {
			return k.current, Latecomer, nil
		}
		return k.current, Joiner, nil
	}

	e := t.local.Peek(key)
	f := &Flight[K, V]{Key: key, shard: s, copy: e, copySource: Local}
	f.demand(in.Demand, true)
	if a := (Answer[V]{Entry: e, Source: Local}); e != nil && e != seen && clock.Now() < e.Fresh && !t.local.Unverified(e) && f.mayEndWith(a) {
		f.answer, f.answered = a, true
		f.ended.Store(true)
		return f, Joiner, nil
	}
	if t.flights.Add(1) > t.limit+in.headroom() {
		t.flights.Add(-1)
		return nil, 0, errFull
	}
	if k == nil {
		k = &f.firstState
		s.keys[key] = k
	}
	f.state, k.current = k, f
	if in.Class.IsBatch() { // it is the job's work even after its caller has left with a stale copy
		f.minClass = origin.BatchBackground
	}
	f.add(in)
	return f, Starter, nil
}

// EarlyAnswer returns what the key's flight has given its callers, if that is fresh and meets
// the demand. It is for a caller who does not join, and counts as a local copy.
func (t *Table[K, V]) EarlyAnswer(key K, d Demand) (a Answer[V], ok bool) {
	s := t.lock(key)
	defer s.mu.Unlock()
	if k := s.keys[key]; k != nil && k.current != nil {
		a = k.current.answer
	}
	return a, a.Entry.Current() != nil && clock.Now() < a.Entry.Fresh && !d.SkipLocal && a.Entry.Born >= d.BornAfter
}

// forgetIfIdle drops the state of a key for which nothing is going on.
func (s *shard[K, V]) forgetIfIdle(key K, k *keyState[K, V]) {
	if k.current == nil && k.loading == [loadSlots]*Flight[K, V]{} && k.sets == 0 {
		delete(s.keys, key)
	}
}

func (k *keyState[K, V]) eachFlight(do func(*Flight[K, V])) {
	for _, f := range k.loading {
		if f != nil {
			do(f)
		}
	}
	if k.current != nil && !k.current.holdsLoadSlot() {
		do(k.current)
	}
}

// LeaseEnded tells the key's flights that a lease has ended, and how.
func (t *Table[K, V]) LeaseEnded(key K, how wire.Kind) {
	s := t.lock(key)
	defer s.mu.Unlock()
	if k := s.keys[key]; k != nil {
		k.eachFlight(func(f *Flight[K, V]) {
			switch how {
			case wire.Failed:
				f.peerFailures++
			case wire.Withheld:
				f.peersWithheld++
			default:
			}
			f.signal()
		})
	}
}

// SetPinned pins or unpins the key in the local tier.
func (t *Table[K, V]) SetPinned(key K, pinned bool) {
	s := t.lock(key)
	defer s.mu.Unlock()
	t.local.SetPinned(key, pinned)
}

// Len counts the flights that have not ended.
func (t *Table[K, V]) Len() int { return int(min(t.flights.Load(), t.limit+maxHeadroom)) }

// Close closes the tier and refuses new flights. It is called once, and returns
// a channel that is closed when the last flight has ended.
func (t *Table[K, V]) Close() <-chan struct{} {
	defer t.lockAll()()
	t.closed = true
	t.local.Close()
	if t.flights.Load() == 0 {
		close(t.drained)
	}
	return t.drained
}

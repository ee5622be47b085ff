// Package local is the tier in the process's own memory.
package local

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/levee/levee/internal/clock"
)

// Config sets up a tier. With neither bound, it holds nothing.
type Config struct {
	Entries int           // the bound on values
	Bytes   int64         // or on their encoded size
	Stale   time.Duration // how long past Fresh a value is of use
}

const (
	absentShare = 10   // one not-found is kept for this many values
	minAbsent   = 1000 // unless the tier itself is smaller
	entryBytes  = 128  // what an entry weighs beside its value, so that empty ones are bounded too

	// otter reclaims expired entries by a coarse clock, which spares each hit a
	// second reading of the time. Whether one may be served is not its decision.
	reclaimTick = time.Second
)

// A Tier holds entries. Reads take no lock. The caller keeps Put, Drop, Clear,
// Doubt and Close from running at the same time as each other.
type Tier[K comparable, V any] struct {
	cfg     Config
	clock   *otter.CoarseClock
	shelves atomic.Pointer[shelves[K, V]] // nil if the tier is off or closed
	epoch   atomic.Uint32
	pins    pins[K, V]
	closed  bool

	doubtedAt atomic.Int64
}

// Not-founds have a shelf of their own, where a flood of them evicts no value.
type shelves[K comparable, V any] struct {
	values, absent *otter.Cache[K, *Entry[V]]
}

// New returns an empty tier.
func New[K comparable, V any](cfg Config) *Tier[K, V] {
	t := &Tier[K, V]{cfg: cfg}
	if cfg.Entries > 0 || cfg.Bytes > 0 {
		t.clock = otter.NewCoarseClock(reclaimTick)
		t.shelves.Store(t.newShelves())
	}
	return t
}

func (t *Tier[K, V]) newShelves() *shelves[K, V] {
	values := otter.Options[K, *Entry[V]]{
		MaximumSize: t.cfg.Entries,
		Clock:       t.clock,
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[K, *Entry[V]]) time.Duration {
			until := e.Value.Fresh.Add(2 * reclaimTick)
			if !e.Value.Absent {
				until = until.Add(t.cfg.Stale)
			}
			return max(until.Sub(clock.Now()), 1)
		}),
	}
	absent, entries := values, t.cfg.Entries
	if t.cfg.Bytes > 0 {
		entries = int(min(max(t.cfg.Bytes/entryBytes, 1), math.MaxInt32))
		values.MaximumSize, values.MaximumWeight = 0, uint64(t.cfg.Bytes)
		values.Weigher = func(_ K, e *Entry[V]) uint32 { return min(e.Size, math.MaxInt32) + entryBytes }
	}
	absent.MaximumSize = max(entries/absentShare, min(entries, minAbsent))
	return &shelves[K, V]{values: otter.Must(&values), absent: otter.Must(&absent)}
}

// Value returns the key's value, however old, or nil.
func (t *Tier[K, V]) Value(key K) (e *Entry[V]) {
	if s := t.shelves.Load(); s != nil {
		e, _ = s.values.GetIfPresent(key)
	}
	if e == nil {
		if e = t.pins.get(key); e != nil && e.Absent {
			return nil
		}
	}
	return e
}

// Absent returns the key's not-found, however old, or nil.
func (t *Tier[K, V]) Absent(key K) (e *Entry[V]) {
	if s := t.shelves.Load(); s != nil {
		e, _ = s.absent.GetIfPresent(key)
	}
	return e
}

// Peek returns either, and does not count as a use.
func (t *Tier[K, V]) Peek(key K) *Entry[V] {
	s := t.shelves.Load()
	if pinned := t.pins.get(key); pinned != nil || s == nil {
		return pinned
	}
	e, ok := s.values.GetEntryQuietly(key)
	if !ok {
		e, _ = s.absent.GetEntryQuietly(key)
	}
	return e.Value
}

// Quiet reports whether a read may return e and do nothing else.
func (t *Tier[K, V]) Quiet(e *Entry[V], now clock.Instant) bool {
	return e != nil && int64(now) < e.quiet.Load() && !t.Doubted(e)
}

// Doubted reports whether a write to e's key may have gone unheard.
func (t *Tier[K, V]) Doubted(e *Entry[V]) bool { return e.epoch != t.epoch.Load() }

// Doubt makes every entry doubted.
func (t *Tier[K, V]) Doubt() {
	t.doubtedAt.Store(int64(clock.Now()))
	t.epoch.Add(1)
}

// DoubtedAt returns when Doubt was last called.
func (t *Tier[K, V]) DoubtedAt() clock.Instant { return clock.Instant(t.doubtedAt.Load()) }

// Put stores a new entry, which is not doubted.
func (t *Tier[K, V]) Put(key K, e *Entry[V]) {
	e.epoch = t.epoch.Load()
	if !t.closed {
		t.pins.set(key, e)
	}
	s := t.shelves.Load()
	if s == nil {
		return
	}
	own, other := s.values, s.absent
	if e.Absent {
		own, other = other, own
	}
	own.Set(key, e)
	if _, ok := other.GetEntryQuietly(key); ok {
		other.Invalidate(key)
	}
}

// Drop removes the key's entry.
func (t *Tier[K, V]) Drop(key K) {
	t.pins.set(key, nil)
	if s := t.shelves.Load(); s != nil {
		s.values.Invalidate(key)
		s.absent.Invalidate(key)
	}
}

// Clear removes every entry, in a time that does not depend on their number.
func (t *Tier[K, V]) Clear() {
	t.pins.empty()
	if t.shelves.Load() != nil {
		t.replace(t.newShelves())
	}
}

// Close removes every entry for good.
func (t *Tier[K, V]) Close() {
	t.pins.empty()
	t.closed = true
	if t.shelves.Load() != nil {
		t.replace(nil)
		t.clock.Stop()
	}
}

func (t *Tier[K, V]) replace(next *shelves[K, V]) {
	old := t.shelves.Swap(next)
	old.values.StopAllGoroutines()
	old.absent.StopAllGoroutines()
}

// Len is about how many entries the tier holds.
func (t *Tier[K, V]) Len() int {
	s := t.shelves.Load()
	if s == nil {
		return 0
	}
	return s.values.EstimatedSize() + s.absent.EstimatedSize()
}

// Package local is the tier in the process's own memory.
package local

import (
	"math"
	"sync/atomic"
	"time"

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
)

// A Tier holds entries. Reads take no lock. The caller keeps Put, Drop, Clear,
// Doubt and Close from running at the same time as each other.
type Tier[K comparable, V any] struct {
	cfg     Config
	shelves atomic.Pointer[shelves[K, V]] // nil if the tier is off or closed
	epoch   atomic.Int64                  // entries stored before this instant are doubted
	pins    pins[K, V]

	sweepDue   chan *shelf[K, V]
	lastStored clock.Instant
	closed     bool
}

// Not-founds have a shelf of their own, where a flood of them evicts no value.
type shelves[K comparable, V any] struct {
	values, absent shelf[K, V]
}

// New returns an empty tier.
func New[K comparable, V any](cfg Config) *Tier[K, V] {
	t := &Tier[K, V]{cfg: cfg, sweepDue: make(chan *shelf[K, V], 2)}
	if cfg.Entries > 0 || cfg.Bytes > 0 {
		t.shelves.Store(t.newShelves())
	}
	return t
}

func (t *Tier[K, V]) newShelves() *shelves[K, V] {
	entries := t.cfg.Entries
	if t.cfg.Bytes > 0 {
		entries = int(min(max(t.cfg.Bytes/entryBytes, 1), math.MaxInt32))
	}
	return &shelves[K, V]{
		values: newShelf[K, V](entries, t.cfg.Bytes, t.cfg.Stale),
		absent: newShelf[K, V](max(entries/absentShare, min(entries, minAbsent)), 0, 0),
	}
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
func (t *Tier[K, V]) Doubted(e *Entry[V]) bool { return e.Stored < t.DoubtedAt() }

// Doubt makes every entry doubted, also on a clock too coarse to have moved since the last Put.
func (t *Tier[K, V]) Doubt() { t.epoch.Store(int64(max(clock.Now(), t.lastStored+1))) }

// DoubtedAt returns when Doubt was last called.
func (t *Tier[K, V]) DoubtedAt() clock.Instant { return clock.Instant(t.epoch.Load()) }

// Put stores a new entry, which is not doubted.
func (t *Tier[K, V]) Put(key K, e *Entry[V]) {
	e.Stored = max(clock.Now(), t.DoubtedAt())
	t.lastStored = e.Stored
	if !t.closed {
		t.pins.set(key, e)
	}
	s := t.shelves.Load()
	if s == nil {
		return
	}
	own, other := &s.values, &s.absent
	if e.Absent {
		own, other = other, own
	}
	own.put(key, e, t.sweepDue)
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
		t.shelves.Store(t.newShelves())
	}
}

// Close removes every entry for good.
func (t *Tier[K, V]) Close() {
	t.pins.empty()
	t.closed = true
	t.shelves.Store(nil)
}

// Len is about how many entries the tier holds.
func (t *Tier[K, V]) Len() int {
	s := t.shelves.Load()
	if s == nil {
		return 0
	}
	return s.values.EstimatedSize() + s.absent.EstimatedSize()
}

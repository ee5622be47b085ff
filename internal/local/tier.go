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
	Bytes   int64         // or on their Size
	Stale   time.Duration // how long past Fresh a value is of use
}

const (
	absentShare = 10   // one not-found is kept for this many values
	minAbsent   = 1000 // unless the tier itself is smaller
)

// A Tier holds entries, and hides those that a tag has outdated. Reads take no lock. The caller orders the changes: Put, Drop
// and SetPinned must not overlap for one key, and Clear, MarkUnverified and Close
// must not overlap with any change.
type Tier[K comparable, V any] struct {
	cfg      Config
	segments atomic.Pointer[segments[K, V]] // nil if the tier is off or closed
	epoch    atomic.Int64                   // entries stored before this instant are unverified
	pins     pins[K, V]

	sweepDue chan *segment[K, V]
	closed   bool
}

// Not-founds have a segment of their own, where a flood of them evicts no value.
type segments[K comparable, V any] struct {
	values, absent *segment[K, V]
}

// New returns an empty tier.
func New[K comparable, V any](cfg Config) *Tier[K, V] {
	t := &Tier[K, V]{cfg: cfg, sweepDue: make(chan *segment[K, V], 2)}
	if cfg.Entries > 0 || cfg.Bytes > 0 {
		t.segments.Store(t.newSegments())
	}
	return t
}

func (t *Tier[K, V]) newSegments() *segments[K, V] {
	entries := t.cfg.Entries
	if t.cfg.Bytes > 0 {
		entries = int(min(max(t.cfg.Bytes/entryBytes, 1), math.MaxInt32))
	}
	return &segments[K, V]{
		values: newSegment[K, V](entries, t.cfg.Bytes, t.cfg.Stale),
		absent: newSegment[K, V](max(entries/absentShare, min(entries, minAbsent)), 0, 0),
	}
}

// Value returns the key's value, however old, or nil.
func (t *Tier[K, V]) Value(key K) (e *Entry[V]) {
	if s := t.segments.Load(); s != nil {
		e, _ = s.values.GetIfPresent(key)
	}
	if e == nil {
		if e = t.pins.get(key); e != nil && e.Absent {
			return nil
		}
	}
	return e.Current()
}

// Absent returns the key's not-found, however old, or nil.
func (t *Tier[K, V]) Absent(key K) (e *Entry[V]) {
	if s := t.segments.Load(); s != nil {
		e, _ = s.absent.GetIfPresent(key)
	}
	return e.Current()
}

// Peek returns either, and does not count as a use.
func (t *Tier[K, V]) Peek(key K) *Entry[V] {
	s := t.segments.Load()
	if pinned := t.pins.get(key); pinned != nil || s == nil {
		return pinned.Current()
	}
	e, ok := s.values.GetEntryQuietly(key)
	if !ok {
		e, _ = s.absent.GetEntryQuietly(key)
	}
	return e.Value.Current()
}

// OnFastPath reports whether a read may return e and do nothing else.
func (t *Tier[K, V]) OnFastPath(e *Entry[V], now clock.Instant) bool {
	return e != nil && int64(now) < e.fastPathUntil.Load() && !t.Unverified(e)
}

// Unverified reports whether a write to e's key may have gone unheard.
func (t *Tier[K, V]) Unverified(e *Entry[V]) bool { return e.Stored < t.UnverifiedBefore() }

// MarkUnverified makes every entry unverified. The mark lies after every time that
// Stamp has given out, even on a clock that is too coarse to have moved since.
//
// It only moves one instant, so it needs no sweep, and the entries are still of use as a last resort.
func (t *Tier[K, V]) MarkUnverified() {
	t.epoch.Store(int64(max(clock.Now(), t.UnverifiedBefore()) + 1))
}

// UnverifiedBefore returns when MarkUnverified was last called.
func (t *Tier[K, V]) UnverifiedBefore() clock.Instant { return clock.Instant(t.epoch.Load()) }

// Stamp sets the time at which a new entry counts as stored and verified, if it has none.
// It comes before the entry is shared, so that readers never see it change.
func (t *Tier[K, V]) Stamp(e *Entry[V]) {
	if e.Stored == 0 {
		e.Stored = max(clock.Now(), t.UnverifiedBefore())
	}
}

// Put stamps a new entry and stores it.
func (t *Tier[K, V]) Put(key K, e *Entry[V]) {
	t.Stamp(e)
	if !t.closed {
		t.pins.set(key, e)
	}
	s := t.segments.Load()
	if s == nil {
		return
	}
	own, other := s.values, s.absent
	if e.Absent {
		own, other = other, own
	}
	own.put(key, e, t.sweepDue)
	other.drop(key)
}

// Drop removes the key's entry.
func (t *Tier[K, V]) Drop(key K) {
	t.pins.set(key, nil)
	if s := t.segments.Load(); s != nil {
		s.values.drop(key)
		s.absent.drop(key)
	}
}

// Clear removes every entry, in a time that does not depend on their number.
func (t *Tier[K, V]) Clear() {
	t.pins.empty()
	if t.segments.Load() != nil {
		t.segments.Store(t.newSegments())
	}
}

// Close removes every entry for good.
func (t *Tier[K, V]) Close() {
	t.pins.empty()
	t.closed = true
	t.segments.Store(nil)
}

// Len is about how many entries the tier holds.
func (t *Tier[K, V]) Len() int {
	s := t.segments.Load()
	if s == nil {
		return 0
	}
	return s.values.EstimatedSize() + s.absent.EstimatedSize()
}

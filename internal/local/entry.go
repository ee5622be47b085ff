package local

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/tags"
)

// An Entry is a decoded value, or a not-found, with its times. Once it has been
// handed to a tier or a flight, only the end of its fast path changes.
type Entry[V any] struct {
	// Until this time a read has nothing to do but return the value. It is the
	// earliest of Fresh and the times at which background work falls due.
	fastPathUntil atomic.Int64

	Born    clock.Instant // its load began
	Fresh   clock.Instant // it is fresh until then
	Stored  clock.Instant // the tier took it; see Stamp
	TTL     time.Duration // what it was given
	Size    uint32        // in bytes: as it is encoded, or as Weigh says
	Absent  bool
	Lagging bool // its load may have read a replica that lacked the last write
	tagged  bool // it is the start of a taggedEntry
	Value   V
}

// A taggedEntry keeps the tags out of Entry, where one more word would move most
// values into a larger size class, whether or not they have tags.
type taggedEntry[V any] struct {
	Entry[V]
	tags tags.Summary
}

// NewEntry returns an empty entry with the given tags, which may be nil. It must not be copied.
func NewEntry[V any](set *tags.Set) *Entry[V] {
	if set == nil {
		return new(Entry[V])
	}
	e := new(taggedEntry[V])
	e.tags.Init(set)
	e.tagged = true
	return &e.Entry
}

// Tags returns the entry's tags, or nil.
func (e *Entry[V]) Tags() *tags.Set {
	if !e.tagged {
		return nil
	}
	return e.summary().Set()
}

func (e *Entry[V]) summary() *tags.Summary { return &(*taggedEntry[V])(unsafe.Pointer(e)).tags }

// SetFastPathUntil sets the time until which reads may take the entry as it is.
func (e *Entry[V]) SetFastPathUntil(t clock.Instant) { e.fastPathUntil.Store(int64(min(t, e.Fresh))) }

// Current returns e, or nil if e is nil or one of its tags has been invalidated. Nothing removes
// such an entry at once, so whoever holds an entry asks this before each use.
func (e *Entry[V]) Current() *Entry[V] {
	if e != nil && e.tagged && e.summary().Outdated() {
		return nil
	}
	return e
}

package local

import (
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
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
	Size    uint32        // encoded, in bytes
	Absent  bool
	Lagging bool // its load may have read a replica that lacked the last write
	Value   V
}

// SetFastPathUntil sets the time until which reads may take the entry as it is.
func (e *Entry[V]) SetFastPathUntil(t clock.Instant) { e.fastPathUntil.Store(int64(min(t, e.Fresh))) }

package local

import (
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
)

// An Entry is a decoded value, or a not-found, with its times. Once it has been
// handed to a tier or a flight only its quiet time changes.
type Entry[V any] struct {
	// Until quiet, a read has nothing to do but return the value. It is the
	// earliest of the times below and any at which background work falls due.
	quiet atomic.Int64

	Born    clock.Instant // its load began
	Fresh   clock.Instant // it is fresh until then
	Stored  clock.Instant // the tier took it; set by Put
	TTL     time.Duration // what it was given
	Size    uint32        // encoded, in bytes
	Absent  bool
	Lagging bool // its load may have read a replica that lacked the last write
	Value   V
}

// QuietUntil sets the time until which reads may take the entry as it is.
func (e *Entry[V]) QuietUntil(t clock.Instant) { e.quiet.Store(int64(min(t, e.Fresh))) }

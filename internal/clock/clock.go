// Package clock keeps time without this machine's wall clock: instants on the
// monotonic clock, and their translation to and from a Redis server's time.
package clock

import (
	"context"
	"math"
	"time"
)

// An Instant is a reading of the monotonic clock. The zero Instant is long ago.
type Instant int64

const (
	// Never is later than every reading.
	Never Instant = math.MaxInt64
	// Forever is the duration that leads to Never.
	Forever time.Duration = math.MaxInt64
)

// The origin lies far enough back that readings are positive even inside a
// testing/synctest bubble, whose clock starts in the year 2000.
var origin = time.Now().Add(-100 * 365 * 24 * time.Hour)

// Now reads the monotonic clock.
func Now() Instant { return Instant(time.Since(origin)) }

// Add returns t+d. It saturates at Never, and Never stays Never.
func (t Instant) Add(d time.Duration) Instant {
	if t == Never || d > 0 && t > Never-Instant(d) {
		return Never
	}
	return t + Instant(d)
}

// Sub returns t-u, which is Forever if t is Never.
func (t Instant) Sub(u Instant) time.Duration {
	if t == Never {
		return Forever
	}
	return time.Duration(t - u)
}

// A Stamp is a time on a Redis server's clock, in microseconds since 1970.
type Stamp int64

// NeverStamp stands for Never. It is below 2^53, so Lua holds it exactly.
const NeverStamp Stamp = 9_000_000_000_000_000

// An Anchor ties a Redis server's clock to this process's. Local is read before
// the request is sent and Redis while it is served, so a Stamp translated to an
// Instant errs early: a value never looks younger than it is.
type Anchor struct {
	Local Instant
	Redis Stamp
}

// Instant translates a time on the server's clock.
func (a Anchor) Instant(s Stamp) Instant {
	if s >= NeverStamp {
		return Never
	}
	// The bounds keep a damaged stamp from overflowing.
	const limit = Stamp(Forever / time.Microsecond)
	return max(0, a.Local.Add(time.Duration(max(-limit, min(s-a.Redis, limit)))*time.Microsecond))
}

// Stamp translates an instant to the server's clock.
func (a Anchor) Stamp(t Instant) Stamp {
	if t == Never {
		return NeverStamp
	}
	return min(a.Redis+Stamp(t.Sub(a.Local).Microseconds()), NeverStamp)
}

// Sleep waits for d, and reports false if ctx has ended by then.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

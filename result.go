package levee

import (
	"strconv"
	"time"

	"github.com/levee/levee/internal/flight"
)

// A Result is a value with an account of where it came from.
type Result[V any] struct {
	Value  V
	Source Source
	// Stale is set for a value past its TTL, for a local copy that could not be checked
	// after a break in the link, and for a value whose loader has read either of those,
	// or a Fallback, from another cache.
	Stale bool
	// Age is the time since the value's load began.
	Age time.Duration
}

// A Source is where a read found its value.
type Source uint8

// The sources.
const (
	FromLocal    = Source(flight.Local)
	FromRedis    = Source(flight.Redis)
	FromOrigin   = Source(flight.Origin)
	FromFallback = FromOrigin + 1
)

// String returns "local", "redis", "origin" or "fallback".
func (s Source) String() string {
	switch s {
	case FromLocal:
		return "local"
	case FromRedis:
		return "redis"
	case FromOrigin:
		return "origin"
	case FromFallback:
		return "fallback"
	}
	return "Source(" + strconv.Itoa(int(s)) + ")"
}

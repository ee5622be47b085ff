package budget

import (
	"errors"
	"math/bits"
	"sync"
	"time"

	"github.com/levee/levee/internal/clock"
)

// ErrOpen is why a load is refused while the breaker is open.
var ErrOpen = errors.New("the breaker is open")

const (
	window    = 64          // loads that count as recent
	minLoads  = 10          // fewer say too little to open the breaker
	forgetAge = time.Minute // a pause this long empties the window
)

// A Breaker stops loads while most of them fail.
//
// Its window is the last loads to end, not a span of time from their start: a
// database that hangs fails a few loads every timeout, each older than any span
// short enough to catch a database that fails fast.
type Breaker struct {
	At       float64       // share of failures that opens it; above 1, it never opens
	For      time.Duration // before a probe
	OnChange func(open bool)

	mu       sync.Mutex
	outcomes uint64 // a bit for each recent load, set if it failed
	count    int
	last     clock.Instant
	open     bool
	probeAt  clock.Instant
	probing  bool
	openings uint64
}

// An Outcome is what a load says of the origin's health.
type Outcome uint8

// The outcomes.
const (
	Succeeded Outcome = iota
	Failed
	Unknown // it was cancelled, or never ran
)

// A Pass lets one load through the breaker.
type Pass struct {
	probe    bool
	openings uint64
}

// Refuses reports whether Allow would now fail.
func (b *Breaker) Refuses() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refuses()
}

func (b *Breaker) refuses() bool { return b.open && (b.probing || clock.Now() < b.probeAt) }

// Allow asks to start a load. The caller must hand the pass to Record.
func (b *Breaker) Allow() (Pass, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refuses() {
		return Pass{}, ErrOpen
	}
	b.probing = b.open
	return Pass{probe: b.open, openings: b.openings}, nil
}

// Record takes the outcome of a load.
func (b *Breaker) Record(pass Pass, outcome Outcome) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := clock.Now()
	if pass.probe {
		b.probing = false
	}
	switch {
	case outcome == Unknown || pass.openings != b.openings: // old news, from before it opened
	case pass.probe && outcome == Failed:
		b.probeAt = now.Add(b.For)
	case pass.probe:
		b.open = false
		b.OnChange(false)
	case b.add(now, outcome):
		b.open, b.probeAt = true, now.Add(b.For)
		b.outcomes, b.count = 0, 0
		b.openings++
		b.OnChange(true)
	}
}

// add reports whether the outcome opens the breaker.
func (b *Breaker) add(now clock.Instant, outcome Outcome) bool {
	if now.Sub(b.last) > forgetAge {
		b.outcomes, b.count = 0, 0
	}
	b.outcomes, b.count, b.last = b.outcomes<<1, min(b.count+1, window), now
	if outcome != Failed {
		return false
	}
	b.outcomes |= 1
	return b.count >= minLoads && float64(bits.OnesCount64(b.outcomes)) >= b.At*float64(b.count)
}

// State returns whether the breaker is open, and how often it has opened.
func (b *Breaker) State() (open bool, openings uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.open, b.openings
}

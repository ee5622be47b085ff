package origin

import (
	"errors"
	"math/bits"
	"sync"
	"time"

	"github.com/levee/levee/internal/clock"
)

var errBreakerOpen = errors.New("the breaker is open")

const (
	window    = 64          // loads that count as recent
	minLoads  = 10          // fewer say too little to open the breaker
	forgetAge = time.Minute // a pause this long empties the window
)

// A breaker stops loads while most of them fail.
//
// Its window is the last loads to end, not a span of time from their start: a
// database that hangs fails a few loads every timeout, each older than any span
// short enough to catch a database that fails fast.
type breaker struct {
	at       float64       // share of failures that opens it; above 1, it never opens
	openFor  time.Duration // before a probe
	onChange func(open bool)

	mu       sync.Mutex
	outcomes uint64 // a bit for each recent load, set if it failed
	count    int
	last     clock.Instant
	open     bool
	probeAt  clock.Instant
	probing  bool
	openings uint64
}

// An outcome is what a load says of the origin's health.
type outcome uint8

const (
	succeeded outcome = iota
	failed
	unknown // it was cancelled
)

// A pass lets one load through the breaker.
type pass struct {
	probe    bool
	openings uint64
}

// wouldRefuse reports whether allow would now fail.
func (b *breaker) wouldRefuse() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refuses()
}

func (b *breaker) refuses() bool { return b.open && (b.probing || clock.Now() < b.probeAt) }

// allow asks to start a load. The caller must hand the pass to record.
func (b *breaker) allow() (pass, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refuses() {
		return pass{}, errBreakerOpen
	}
	b.probing = b.open
	return pass{probe: b.open, openings: b.openings}, nil
}

// record takes the outcome of a load.
func (b *breaker) record(p pass, result outcome) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := clock.Now()
	if p.probe {
		b.probing = false
	}
	switch {
	case result == unknown || p.openings != b.openings: // the load began before the breaker last opened
	case p.probe && result == failed:
		b.probeAt = now.Add(b.openFor)
	case p.probe:
		b.open = false
		b.onChange(false)
	case b.add(now, result):
		b.open, b.probeAt = true, now.Add(b.openFor)
		b.outcomes, b.count = 0, 0
		b.openings++
		b.onChange(true)
	}
}

// add reports whether the outcome opens the breaker.
func (b *breaker) add(now clock.Instant, result outcome) bool {
	if now.Sub(b.last) > forgetAge {
		b.outcomes, b.count = 0, 0
	}
	b.outcomes, b.count, b.last = b.outcomes<<1, min(b.count+1, window), now
	if result != failed {
		return false
	}
	b.outcomes |= 1
	return b.count >= minLoads && float64(bits.OnesCount64(b.outcomes)) >= b.at*float64(b.count)
}

// state returns whether the breaker is open, and how often it has opened.
func (b *breaker) state() (open bool, openings uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.open, b.openings
}

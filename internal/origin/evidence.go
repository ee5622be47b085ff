package origin

import (
	"math/bits"
	"time"

	"github.com/levee/levee/internal/clock"
)

const (
	window    = 64          // loads that count as recent
	minLoads  = 10          // fewer say too little, unless they are slow to fail
	forgetAge = time.Minute // after a pause this long, earlier loads say nothing
)

// evidence is what a series of loads says of the origin's health.
//
// Its window is the last loads to end, not a span of time from their start: a database
// that hangs fails a few loads every timeout, each older than any span short enough to
// catch a database that fails fast. With few permits even minLoads of those take minutes,
// so it also adds up the time that they have wasted.
type evidence struct {
	outcomes          uint64 // a bit for each recent load, set if it failed
	count             int
	wasted            float64 // by slow failures since the last success, in timeouts
	last, lastSuccess clock.Instant
}

// A report is how one load has ended.
type report struct {
	outcome      outcome
	began, ended clock.Instant
	wasted       float64 // the share of the timeout that it took to fail; 0 if it was quick
}

// An outcome is what a load says of the origin's health.
type outcome uint8

const (
	unknown outcome = iota // it was cancelled, lost its permit, or passed on the error of a nested call
	succeeded
	failed
)

func (e *evidence) add(r report) {
	if r.began.Sub(e.last) > forgetAge {
		*e = evidence{}
	}
	e.outcomes, e.count, e.last = e.outcomes<<1, min(e.count+1, window), r.ended
	if r.outcome == failed {
		e.outcomes |= 1
		e.wasted += r.wasted
	} else {
		e.wasted, e.lastSuccess = 0, r.ended
	}
}

// streak is how many loads have failed since the last success.
func (e *evidence) streak() int { return bits.TrailingZeros64(^e.outcomes) }

// fails reports whether at least the given share of the recent loads have failed.
func (e *evidence) fails(share float64) bool {
	return e.count >= minLoads && float64(bits.OnesCount64(e.outcomes)) >= share*float64(e.count)
}

// hangs reports whether failures have wasted about the given number of timeouts, and
// no load has succeeded for half of one. A few slow queries among sound ones do not pass.
func (e *evidence) hangs(timeouts float64, timeout time.Duration) bool {
	return e.wasted > timeouts-0.5 && (e.lastSuccess == 0 || e.last.Sub(e.lastSuccess) >= timeout/2)
}

// A silence is the loads whose callers have given up on them since the origin last answered.
//
// One such load says nothing, as its caller may just be in a hurry. But if all callers'
// deadlines are shorter than the timeout, a database that hangs ends no load in another way.
type silence struct {
	loads       int
	waited      time.Duration
	since, last clock.Instant
}

// add reports whether the silence has lasted for the timeout, and is more than a few
// cancellations that happen to be far apart.
func (s *silence) add(r report, timeout time.Duration) (tooLong bool) {
	if s.loads == 0 || r.began.Sub(s.last) > forgetAge {
		*s = silence{since: r.began}
	}
	s.loads, s.waited, s.last = s.loads+1, s.waited+r.ended.Sub(r.began), r.ended
	return s.last.Sub(s.since) >= timeout && (s.loads >= minLoads || s.waited >= timeout)
}

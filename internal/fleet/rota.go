package fleet

import (
	"math/bits"
	"time"

	"github.com/levee/levee/internal/clock"
)

const (
	// A cycle of the rota is shorter than the default wait in the queue, so a fleet of up
	// to eight members for each permit sheds nothing for want of a shift.
	cycle = 1600 * time.Millisecond
	// A part is halved in time this often. A smaller one has its shift in every other
	// cycle, as a shift must be long enough for a load.
	halvings = 3

	// drift is how fast a member's clock is assumed to part from the server's, at most.
	drift = 100e-6
)

// A part is a share of one permit over time, as a node of a binary tree: 1 is the whole
// permit, and 2n and 2n+1 are the halves of n. Zero is no part.
type part uint32

func (p part) depth() int { return bits.Len32(uint32(p)) - 1 }

// length is that of one of the part's shifts.
func (p part) length() time.Duration { return cycle >> min(p.depth(), halvings) }

// period is the time from one of the part's shifts to the next.
func (p part) period() time.Duration { return cycle << max(p.depth()-halvings, 0) }

// shift returns the first of the part's shifts that ends after t. The times are on the
// server's clock, from 1970. Two parts have shifts that overlap only if one contains the other.
func (p part) shift(t time.Duration) (start, end time.Duration) {
	beyond := max(p.depth()-halvings, 0) // the number of low bits, which choose the cycle
	inCycle := p >> beyond
	length := p.length()
	offset := time.Duration(inCycle-1<<inCycle.depth()) * length
	if beyond > 0 {
		offset += time.Duration(bits.Reverse32(uint32(p))>>(32-beyond)) * cycle
	}
	start = t - (t-offset)%p.period()
	if start+length <= t {
		start += p.period()
	}
	return start, start + length
}

// A serverClock is what a member knows of the server's clock: that at the instant `at`, it
// showed a time between low and high.
type serverClock struct {
	at        clock.Instant
	low, high time.Duration
}

// read returns the bounds at another instant.
func (c serverClock) read(now clock.Instant) (low, high time.Duration) {
	elapsed := now.Sub(c.at)
	slack := time.Duration(drift * float64(elapsed))
	return c.low + elapsed - slack, c.high + elapsed + slack
}

// doubt is how far the middle of the bounds can be from the truth, at the instant `at`.
func (c serverClock) doubt() time.Duration { return (c.high - c.low) / 2 }

// note takes a time that the server showed, in whole milliseconds, between sent and now. One
// slow reply does not undo what quicker ones have taught, unless it shows another clock.
func (c *serverClock) note(sent, now clock.Instant, shown time.Duration) {
	low, high := shown, shown+time.Millisecond+now.Sub(sent)
	if oldLow, oldHigh := c.read(now); c.at != 0 && oldLow <= high && low <= oldHigh {
		low, high = max(low, oldLow), min(high, oldHigh)
	}
	*c = serverClock{at: now, low: low, high: high}
}

// A shift is the time in which a member on the rota has its permit, on its own clock.
type shift struct {
	start     clock.Instant
	lastStart clock.Instant // of a load that should end in time
	end       clock.Instant
}

// nextShift returns the part's present shift, or else its next. It is shortened at both
// ends by what the member does not know of the server's clock. If exact is false that takes
// at most half of it, so that no outage is long enough to stop the member for good.
func (c serverClock) nextShift(p part, now clock.Instant, slowLoad time.Duration, exact bool) shift {
	low, high := c.read(now)
	middle, doubt := low+(high-low)/2, (high-low)/2
	start, end := p.shift(middle)
	if !exact {
		doubt = min(doubt, (end-start)/4)
	}
	start, end = p.shift(middle + doubt)
	start, end = start+doubt, end-doubt

	// Some loads must start even if none can be expected to end in time.
	lead := min(2*slowLoad+stopEarly, (end-start)*7/8)
	if slowLoad == 0 {
		lead = (end - start) / 2
	}
	return shift{start: now.Add(start - middle), lastStart: now.Add(end - lead - middle), end: now.Add(end - middle)}
}

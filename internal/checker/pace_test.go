package checker

import (
	"math/rand/v2"
	"time"
)

// A pace fits a run to its clock. Traffic, faults and rules are the same on both.
type pace struct {
	roundTrip time.Duration // added to a link that has no fault
	// Workers make calls only during the first burst of each period. With no period they never rest.
	burst, period time.Duration
	calmCalls     int // the fewest calls between two episodes
}

var (
	realPace = pace{calmCalls: 600}

	// A Cluster's run shares the machine with other tests, so it rests for most of the time.
	clusterPace = pace{burst: 10 * ms, period: 50 * ms, calmCalls: 250}

	// In virtual time waiting is free and each call is costly. Bursts make the calls few,
	// and still have them meet. The round trip gives a write time to overtake a fill.
	virtualPace = pace{roundTrip: 500 * time.Microsecond, burst: 5 * ms, period: 150 * ms, calmCalls: 250}

	// The run with every fault is the longest in virtual time, and needs no full budget from its traffic.
	sparePace = pace{roundTrip: virtualPace.roundTrip, burst: virtualPace.burst, period: 200 * ms, calmCalls: 200}
)

// pause is how long a worker waits before its next call.
func (p pace) pause(now instant, random *rand.Rand) time.Duration {
	pause := between(random, 0, 2*ms)
	if p.period > 0 && now%p.period > p.burst {
		pause += p.period - now%p.period
	}
	return pause
}

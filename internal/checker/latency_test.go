package checker

import (
	"slices"
	"time"
)

// A lasting latency is a round trip in one of four bands, which together reach from
// nothing to twice Timeout. Unlike a slow link, it lasts until levee has adapted to it.
var latencyFaults = []faultKind{
	"latency under half a Timeout", "latency under one Timeout",
	"latency over one Timeout", "latency up to two Timeouts",
}

const (
	latencyBand  = storeTimeout / 2
	latencyLasts = 2 * time.Second // two heartbeats
)

// slowDown gives a process's link a round trip that lies so far into the kind's band.
func (r *run) slowDown(kind faultKind, p *process, intoBand time.Duration) {
	// Cold keys, and a patient reader, make loads queue for longer than random traffic would.
	s, cold := setups[0], coldKeys()
	r.invalidate(p, s, cold...)

	p.links.delay(time.Duration(slices.Index(latencyFaults, kind))*latencyBand + intoBand)
	defer p.links.delay(r.pace.roundTrip)
	start := r.now()
	ctx, c, done := r.begin(p, latencyLasts, false)
	defer done()
	r.getMany(ctx, p, c, s, cold)
	r.hold(kind, p.id, start, latencyLasts)
}

// coldKeys are seldom-read keys of the first cache: more than a process has permits,
// and fewer than its queue holds.
func coldKeys() (keys []int) {
	for key := setups[0].keys - maxQueue*3/4; key < setups[0].keys; key++ {
		keys = append(keys, key)
	}
	return keys
}

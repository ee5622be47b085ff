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
	s := setups[0]
	var cold []int
	for key := s.keys - maxQueue/2; key < s.keys; key++ {
		cold = append(cold, key)
	}
	r.invalidate(p, s, cold...)

	p.proxy.Delay(time.Duration(slices.Index(latencyFaults, kind))*latencyBand + intoBand)
	defer p.proxy.Delay(r.pace.roundTrip)
	start := r.now()
	ctx, c, done := r.begin(p, latencyLasts, false)
	defer done()
	r.getMany(ctx, p, c, s, cold)
	r.hold(kind, p.id, start, latencyLasts)
}

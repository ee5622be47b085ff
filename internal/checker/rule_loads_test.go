package checker

import (
	"fmt"
	"slices"
	"time"
)

const (
	// leaseSlack is how long the machine may stall before a lease is excused for
	// running out. That takes two thirds of leaseTTL.
	leaseSlack = leaseTTL / 3
	// lateLanding is how long a call that its writer has given up on can stay on its way.
	lateLanding = 5 * storeTimeout
	// repeating is how long after a restart any break has a process repeat its writes.
	repeating = 2 * time.Second
)

// judgeLoads applies promise 1.
// Loads of a key may overlap only around a write or trouble with Redis, and in one process
// only around a write or a relink. A process never runs three.
func (v *verdict) judgeLoads() {
	for at, loads := range v.loadsOf {
		writes := v.landings(at)
		var running []*load
		for _, l := range loads {
			running = slices.DeleteFunc(running, func(earlier *load) bool { return earlier.inTime().end <= l.start })
			if l.deadline <= l.start {
				continue
			}
			v.judgeTwoLoads(at, l, running)
			if !at.cache.filter { // its search for hidden rows makes writes that the history lacks
				v.judgeOneLoad(at, l, running, writes)
			}
			running = append(running, l)
		}
	}
}

func (v *verdict) judgeTwoLoads(at cell, l *load, running []*load) {
	events := []event{l.event()}
	for _, other := range running {
		if other.process == l.process {
			events = append(events, other.event())
		}
	}
	if v.checks[twoLoads]++; len(events) > 2 {
		v.violate(twoLoads, fmt.Sprintf("one process runs %d loads of %v", len(events), at), events...)
	}
}

func (v *verdict) judgeOneLoad(at cell, l *load, running []*load, writes []span) {
	unwritten := func(s span) bool { return !slices.ContainsFunc(writes, s.overlaps) }
	if whole := (span{l.asked, l.inTime().end}); unwritten(whole) {
		holds := v.leasesHold(whole)
		v.countIf(oneLoad, holds)
		v.countIf(renewedLease, holds && l.inTime().end-l.start > leaseTTL)
		v.countIf(oneLoadHere, v.flightsHold(whole, l))
	}
	for _, other := range running {
		// A lease is taken some time before its load begins, so a write counts from when either was asked for.
		both := span{min(l.asked, other.asked), l.start}
		why := fmt.Sprintf("%v is loaded twice at once, with no write between", at)
		switch {
		case !unwritten(both):
		case l.process == other.process && v.flightsHold(both, l) && v.flightsHold(both, other):
			v.violate(oneLoadHere, why, other.event(), l.event())
		case v.leasesHold(both) && !v.mayForgoLease(at, both):
			v.violate(oneLoad, why, other.event(), l.event())
		}
	}
}

// mayForgoLease reports whether a process may have waited, during s, for two loads whose results
// were not for it. Only one that has tags or has read another cache can be so.
func (v *verdict) mayForgoLease(at cell, s span) bool {
	return (at.tagged() || at.cache.readsAnother()) && count(v.loadsOf[at], func(l *load) bool {
		return l.end < s.end && s.start < l.end+storeTimeout // its lease ends a round trip later
	}) >= 2
}

// landings returns, for each write that reaches the cell, when it may take effect somewhere.
func (v *verdict) landings(at cell) (spans []span) {
	add := func(w *write) {
		s := span{w.start, v.settled(w.end)}
		if w.err != nil {
			s.end += lateLanding
		}
		spans = append(spans, s)
	}
	for _, version := range v.versions[at][1:] {
		add(version.write)
	}
	for _, w := range v.writes {
		if w.method == "InvalidateAll" && w.cache == at.cache {
			add(w)
		}
	}
	for _, a := range v.alarms {
		if a.cell == at { // the audit's repair may be deferred
			spans = append(spans, span{a.at, v.settled(a.at+lateLanding) + lateLanding})
		}
	}
	return spans
}

// leasesHold reports whether every process could take and renew leases throughout s.
// The barrier before s must be quiet too, as calls held up by trouble land after it ends.
func (v *verdict) leasesHold(s span) bool {
	first, last := v.barrierBefore(s.start), v.barrierAfter(s.end)
	return first >= 0 && last < len(v.barriers) && v.stalled(s) <= leaseSlack &&
		!slices.ContainsFunc(v.barriers[first:last+1], func(b barrier) bool { return !b.quiet })
}

// flightsHold reports whether, with or without Redis, only a recorded write could have
// detached a flight in l's process between the start of s and that of l. A relink
// does so too, and so does a write that is repeated after a restart.
func (v *verdict) flightsHold(s span, l *load) bool {
	first := v.barrierBefore(s.start)
	if first < 0 {
		return false
	}
	relinks, alive := v.barriers[first].relinks[l.process]
	return alive && relinks == l.relinks && !v.during(func(f fault) bool {
		return f.start <= s.end && s.start <= v.settled(v.settled(f.end)+repeating)
	}, emptyRestart, snapshotRestart, replacement)
}

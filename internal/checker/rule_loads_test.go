package checker

import (
	"fmt"
	"slices"
	"sort"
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
	// silence is somewhat less than the time after which the ledger presumes a process dead.
	silence = 6 * time.Second
)

// judgeLoads applies promise 1.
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
			if !at.cache.filter { // its audit makes writes that the history lacks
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
		case v.leasesHold(both):
			v.violate(oneLoad, why, other.event(), l.event())
		}
	}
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

// judgeBudget applies promise 2 at the start of each load.
func (v *verdict) judgeBudget() {
	var running []*load
	for _, l := range v.loads {
		running = append(slices.DeleteFunc(running, func(earlier *load) bool { return earlier.end <= l.start }), l)
		if v.afterSilence(l.start) {
			continue
		}
		v.checks[budget]++
		v.countIf(fullBudget, len(running) == fleetMaxLoads)
		v.countIf(nestedLoad, l.caller != nil && l.caller.nested)
		excess := len(running) - fleetMaxLoads
		// A newcomer runs one load beyond the shares if it, or another, is slow to reach Redis.
		if excess > 0 && v.during(func(f fault) bool { return f.start < l.start && l.start < f.end }, replacement) {
			excess--
		}
		for _, other := range running {
			if excess > 0 && v.isAbandoned(other, l.start) && v.allows(abandonedNestedLoad) {
				excess--
			}
		}
		for process := range v.born {
			if excess > 0 && v.joinedLostLedger(process, l.start) && v.allows(joinAfterLostLedger) {
				excess--
			}
		}
		if excess <= 0 {
			continue
		}
		var events []event
		for _, l := range running {
			events = append(events, l.event())
		}
		v.violate(budget, fmt.Sprintf("%d loads run at once, on a budget of %d", len(running), fleetMaxLoads), events...)
	}
}

// afterSilence reports whether a process may have been out of touch, around t, for
// so long that the others have taken over its share.
func (v *verdict) afterSilence(t instant) bool {
	first := sort.Search(len(v.barriers), func(i int) bool { return v.barriers[i].end > t-silence })
	for i := max(first, 1); i < len(v.barriers) && v.barriers[i-1].start < t; i++ {
		if last := v.barriers[i-1].start; min(v.barriers[i].end, t)-last > silence {
			return true
		}
	}
	return false
}

package checker

import (
	"fmt"
	"slices"
	"sort"
	"time"
)

const (
	// silence is somewhat less than the time after which the ledger presumes a process dead.
	silence = 6 * time.Second
	// cancelSlack is how much earlier than it must a process cancels a load whose permit ends.
	cancelSlack = 50 * ms
)

// judgeBudget applies promise 2 at the start of each load.
// It counts the loader calls of the whole fleet, nested ones and those of audits too.
func (v *verdict) judgeBudget() {
	var running []*load
	for _, l := range v.loads {
		running = append(slices.DeleteFunc(running, func(earlier *load) bool { return earlier.end <= l.start }), l)
		if v.afterSilence(l.start) {
			continue
		}
		v.checks[budget]++
		v.countIf(fullBudget, len(running) == v.shape.budget)
		v.countIf(nestedLoad, l.caller != nil && l.caller.nested)
		v.countIf(withdrawnLoad, l.withdrawn)
		v.countIf(borrowedPermit, count(running, func(other *load) bool { return other.process == l.process }) > v.evenShare())

		excess := len(running) - v.shape.budget
		if excess <= 0 {
			continue
		}
		// A newcomer that is not strict runs one load if it is slow to reach Redis.
		if !v.shape.strict && v.during(func(f fault) bool { return f.start < l.start && l.start < f.end }, replacement) {
			excess--
		}
		// A load on a permit that has ended runs on if it ignores its context, or if the
		// machine has kept its process from cancelling it.
		excess -= count(running, func(other *load) bool { return other.stubborn && other.withdrawn })
		if excess <= 0 || v.stalled(span{l.start - cancelSlack, l.start}) > 0 {
			continue
		}
		var events []event
		for _, l := range running {
			events = append(events, l.event())
		}
		v.violate(budget, fmt.Sprintf("%d loads run at once, on a budget of %d", len(running), v.shape.budget), events...)
	}
}

func (v *verdict) evenShare() int {
	return (v.shape.budget + v.shape.processes - 1) / v.shape.processes
}

func count(loads []*load, test func(*load) bool) (n int) {
	for _, l := range loads {
		if test(l) {
			n++
		}
	}
	return n
}

// afterSilence reports whether a process may have been out of touch, around t, for
// so long that the others have taken over its share. A strict one has stopped by then.
func (v *verdict) afterSilence(t instant) bool {
	first := sort.Search(len(v.barriers), func(i int) bool { return v.barriers[i].end > t-silence })
	for i := max(first, 1); !v.shape.strict && i < len(v.barriers) && v.barriers[i-1].start < t; i++ {
		last := v.barriers[i-1].start
		// An outage that all processes share takes nobody's share away.
		shared := v.during(span{last, v.barriers[i].end}.overlapsFault, longOutage)
		if min(v.barriers[i].end, t)-last > silence && !shared {
			return true
		}
	}
	return false
}

func (s span) overlapsFault(f fault) bool { return s.overlaps(f.span) }

// judgeStarvation wants every process to begin a load in the second half of each long outage.
func (v *verdict) judgeStarvation() {
	for _, f := range v.faults {
		if f.kind != longOutage {
			continue
		}
		late := span{(f.start + f.end) / 2, f.end}
		for process := range v.barriers[v.barrierBefore(f.start)].relinks {
			v.checks[nobodyStarves]++
			if count(v.loads, func(l *load) bool {
				return l.process == process && l.audits == nil && late.start <= l.start && l.start < late.end
			}) == 0 {
				v.violate(nobodyStarves, fmt.Sprintf("process %d runs no load without Redis", process), event{late.start, fmt.Sprint(late, " no load")})
			}
		}
	}
}

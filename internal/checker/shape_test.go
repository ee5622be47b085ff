package checker

import (
	"slices"
	"testing"
	"time"

	"github.com/levee/levee/internal/scratch"
)

// A shape is the size of a fleet and how its traffic is spread.
type shape struct {
	processes, budget, workersEach int
	strict                         bool
	// If skewed, only the first process has traffic, except during the faults.
	skewed bool
	// loadTime is added to each load, so that the traffic needs the whole budget.
	loadTime time.Duration
	// derived adds tags and the caches built on others. They cost many scripts, and the budget knows nothing of them.
	derived bool
	least   map[rule]int
}

// caches returns those that each process has.
func (s shape) caches() []*setup {
	if s.derived {
		return setups
	}
	return setups[:slices.Index(setups, pages)]
}

var (
	even  = shape{processes: processes, budget: fleetMaxLoads, workersEach: 6, derived: true}
	crowd = shape{
		processes: 5, budget: 2, workersEach: 2, strict: true, loadTime: 30 * ms,
		least: map[rule]int{budget: 300, fullBudget: 60, nobodyStarves: 5},
	}
	skew = shape{
		processes: 4, budget: 8, workersEach: 8, skewed: true, loadTime: 60 * ms,
		least: map[rule]int{budget: 500, fullBudget: 20, borrowedPermit: 100, withdrawnLoad: 1, nobodyStarves: 4},
	}
)

// These faults last until loans have run out, and processes have fallen back on their seats.
const (
	longOutage faultKind = "long outage"
	longCut    faultKind = "long cut of one link"
)

// shapeFaults are those that bear on the budget.
var shapeFaults = []faultKind{
	longOutage, longCut, lostReplies, swallowed, emptyRestart, snapshotRestart,
	evictedRoster, evictedIndex, stalledOrigin, replacement,
}

func TestCrowdInVirtualTime(t *testing.T) { checkShape(t, crowd) }
func TestSkewInVirtualTime(t *testing.T)  { checkShape(t, skew) }

// checkShape runs in virtual time, where no stall of the machine can make a load outlast its permit.
func checkShape(t *testing.T, s shape) {
	t.Parallel()
	inVirtualTime(t, func(t *testing.T, redis *virtualServer) {
		h := record(t, redis, s, virtualPace, pickSeed(), (*run).playShapeFaults)
		v := judge(h)
		v.show(t, append(v.tooFewChecks(s.least), v.missingFaults(shapeFaults)...))
	})
}

func (r *run) playShapeFaults() {
	r.resting.Store(r.shape.skewed)
	for _, p := range r.fleet {
		r.startTraffic(p)
	}
	random := r.stream(2)
	for _, i := range random.Perm(len(shapeFaults)) {
		r.resting.Store(r.shape.skewed)
		time.Sleep(time.Second) // for the permits to follow the demand
		r.barrier()
		switch kind := shapeFaults[i]; kind {
		case longOutage, longCut:
			r.loseRedisForLong(kind)
		default:
			r.inject([]faultKind{kind}, random)
			r.resting.Store(false)
			time.Sleep(500 * ms)
		}
		r.barrier()
	}
}

// loseRedisForLong cuts off every process, or the last. The database stalls just before,
// so that loads are still running when their loans end, and then all processes become busy.
func (r *run) loseRedisForLong(kind faultKind) {
	r.disturbed = true
	victims, process, lasts := r.fleet, 0, 5*time.Second
	if kind == longCut {
		// After two seconds of silence, promise 2 has an exception.
		victims, lasts = r.fleet[len(r.fleet)-1:], 1600*ms
		process = victims[0].id
	}
	r.setMood(mood{stall: 1800 * ms})
	time.Sleep(300 * ms)
	r.setMood(mood{})
	for _, p := range victims {
		p.links.each((*scratch.Proxy).Cut)
	}
	r.resting.Store(false)
	r.hold(kind, process, r.now(), lasts)
	for _, p := range victims {
		p.links.each((*scratch.Proxy).Heal)
	}
}

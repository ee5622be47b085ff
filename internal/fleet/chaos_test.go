package fleet

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/levee/levee/internal/testserver"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the simulations with random faults")
	seeds     = flag.Uint64("seeds", 4, "how many seeds each of the small simulations tries")
)

// A storm is a fleet under random changes of demand and membership, and random faults.
type storm struct {
	processes, limit int
	busy             float64 // the share of processes that have demand
	strict           bool
	lasts            time.Duration
}

// play checks promise 2 at the start of each load. A strict fleet has no excuse, whatever the
// faults. Any other is spared those that the promise names: loads that outlast a shift, and a
// process that is cut off alone for two seconds. It may run one load for each process that is
// cut off with no seat.
func (s storm) play(t *testing.T, w *world) {
	w.strict = s.strict
	w.loadTime = func() time.Duration {
		if s.strict && w.rand.IntN(200) == 0 {
			return w.between(ms, 4*time.Second)
		}
		return w.between(20*ms, 60*ms)
	}
	w.latency = func() time.Duration {
		if w.rand.IntN(100) == 0 {
			return w.between(0, 100*ms)
		}
		return w.between(ms/10, 2*ms)
	}
	w.onStart = func() {
		excess := w.running - s.limit
		for _, p := range w.procs {
			if excess <= 0 {
				return
			}
			if !s.strict && len(p.loads) > 0 && p.loads[len(p.loads)-1].seatless {
				excess--
			}
		}
		if excess > 0 {
			t.Fatalf("at %v, %d loads run on a budget of %d%s", w.now, w.running, s.limit, w.describe())
		}
	}

	w.joinMany(s.processes, 0)
	stormy := true
	every := func(mean time.Duration, do func()) {
		var again func()
		again = func() {
			if stormy {
				do()
				w.after(w.between(0, 2*mean), again)
			}
		}
		w.after(w.between(0, 2*mean), again)
	}
	anyone := func() *proc {
		living := w.living()
		return living[w.rand.IntN(len(living))]
	}
	every(2*time.Second/time.Duration(s.processes), func() {
		if p := anyone(); w.rand.Float64() < s.busy {
			p.setDemand(1 + w.rand.IntN(1+w.rand.IntN(min(2*s.limit, 200))))
		} else {
			p.setDemand(0)
		}
	})
	w.run(2 * time.Second)
	every(max(6*time.Second/time.Duration(s.processes), 300*ms), func() {
		switch n := len(w.living()); {
		case n < 2 || w.rand.IntN(2*s.processes) >= n:
			w.join().setDemand(w.rand.IntN(3))
		case w.rand.IntN(4) == 0:
			anyone().crash()
		default:
			anyone().leave()
		}
	})
	every(max(8*time.Second/time.Duration(s.processes), 200*ms), func() { s.troubleOne(w, anyone()) })
	every(4*time.Second, func() { s.troubleRedis(w) })
	w.run(s.lasts)
	stormy = false
	s.checkRecovery(t, w)
}

func (s storm) troubleOne(w *world, p *proc) {
	lasts := w.between(0, 600*ms)
	if s.strict {
		lasts = w.between(0, w.between(ms, 12*time.Second))
	}
	if p.cutOff || p.losesAnswer || p.lateBy > 0 || w.now < p.sparedUntil {
		return
	}
	switch w.rand.IntN(4) {
	case 0:
		p.cutOff = true
	case 1:
		p.losesAnswer = true
	case 2:
		p.distance = w.between(0, 110*ms)
		w.after(w.between(0, 6*time.Second), func() { p.distance = 0 })
	default:
		p.lateBy = w.between(storeTimeout, 2*time.Second)
	}
	p.sparedUntil = w.now + lasts + 2*time.Second
	w.after(lasts, func() { p.cutOff, p.losesAnswer, p.lateBy = false, false, 0 })
}

func (s storm) troubleRedis(w *world) {
	keys := w.names.Ledger("db")
	// The promise needs one earlier member to be able to tell a new roster that it is not new.
	witnessed := false
	for _, p := range w.living() {
		witnessed = witnessed || p.account.last.Epoch != "" && !p.cutOff && p.lateBy == 0
	}
	switch kind := w.rand.IntN(6); {
	case w.down || !witnessed:
	case kind == 0:
		w.evict(keys[w.rand.IntN(len(keys))])
	case kind == 1:
		w.evict(keys...)
	case kind == 2:
		w.override(1+w.rand.IntN(s.limit), w.between(ms, 3*time.Second))
	default:
		w.down = true
		w.after(w.between(0, 5*time.Second), func() {
			if w.down = false; kind == 3 {
				w.restartEmpty()
			}
		})
	}
}

// checkRecovery lets the faults end and the dead be forgotten. Then the seats must be the whole
// budget, every process that waits must be served, and the last to leave must leave nothing.
func (s storm) checkRecovery(t *testing.T, w *world) {
	w.loadTime = func() time.Duration { return 50 * ms }
	for w.down {
		w.run(100 * ms)
	}
	for _, p := range w.procs {
		p.cutOff, p.losesAnswer, p.lateBy, p.distance = false, false, 0, 0
		p.setDemand(0)
	}
	w.run(deadAfter + 3*time.Second)
	w.checkSeats(s.limit)

	before := map[*proc]int{}
	for _, p := range w.living() {
		before[p] = p.started
		p.setDemand(2)
	}
	w.run(time.Second + 120*ms*time.Duration(len(before)/s.limit))
	for p, started := range before {
		if p.started == started {
			t.Fatalf("%s is not served%s", p.account.last.ID, w.describe())
		}
	}
	w.leaveAll()
	t.Logf("peak %d, %d reports of at most %d calls, %d loads cancelled", w.peak, w.reports, w.maxCalls, w.cancelled)
}

func TestSmallFleetsKeepTheirBudgetUnderRandomFaults(t *testing.T) {
	t.Parallel()
	client := testserver.Redis(t).Client()
	for _, s := range []storm{
		{processes: 3, limit: 8, busy: 0.4},
		{processes: 5, limit: 5, busy: 0.5},
		{processes: 12, limit: 3, busy: 0.5},
	} {
		for _, s.strict = range []bool{true, false} {
			s.lasts = 25 * time.Second
			for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
				t.Run(fmt.Sprintf("%d on %d, strict %v, seed %d", s.processes, s.limit, s.strict, seed), func(t *testing.T) {
					s.play(t, newWorld(t, client, seed, s.limit))
				})
			}
		}
	}
}

func TestThousandProcessesKeepTheirBudgetUnderRandomFaults(t *testing.T) {
	t.Parallel()
	for _, s := range []storm{
		{processes: 1000, limit: 1500, busy: 0.01, lasts: 8 * time.Second},
		{processes: 1000, limit: 60, busy: 0.1, lasts: 6 * time.Second, strict: true},
	} {
		t.Run(fmt.Sprint("budget ", s.limit), func(t *testing.T) {
			t.Parallel()
			s.play(t, quietWorld(t, s.limit))
		})
	}
}

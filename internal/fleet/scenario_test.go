package fleet

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/levee/levee/internal/testserver"
)

func quietWorld(t *testing.T, limit int) *world {
	return newWorld(t, testserver.Redis(t).Client(), *firstSeed, limit)
}

// settled starts a fleet and runs it until its seats are dealt.
func settled(t *testing.T, processes, limit, demand int) *world {
	w := quietWorld(t, limit)
	w.joinMany(processes, demand)
	w.run(3 * time.Second)
	w.checkSeats(limit)
	return w
}

// expect runs for a time. The budget must be kept, this share of it used, and each
// process that has demand served.
func (w *world) expect(d time.Duration, share float64) {
	w.t.Helper()
	before := map[*proc]int{}
	for _, p := range w.living() {
		before[p] = p.started
	}
	if used := w.used(d); used < share {
		w.t.Errorf("%.0f%% of the budget is used, want %.0f%%", 100*used, 100*share)
	}
	if w.peak > w.limit {
		w.t.Errorf("%d loads ran at once, on a budget of %d", w.peak, w.limit)
	}
	for p, started := range before {
		if p.demand > 0 && p.started == started {
			w.t.Errorf("%s is starved", p.account.last.ID)
		}
	}
}

func (w *world) expectRunning(p *proc, want int) {
	w.t.Helper()
	if len(p.loads) != want {
		w.t.Fatalf("%s runs %d loads, want %d%s", p.account.last.ID, len(p.loads), want, w.describe())
	}
}

func lasting(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

func TestCrowdTakesTurnsWithRedisAndWithout(t *testing.T) {
	for _, c := range []struct{ processes, limit int }{{45, 12}, {13, 12}, {25, 12}, {3, 1}, {18, 4}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			w := settled(t, c.processes, c.limit, 4)
			w.expect(1500*ms, 0.9)
			w.down = true
			w.expect(3*time.Second, 0.45) // loans must end before the rota can begin
			w.expect(cycle, 0.6)
			w.run(time.Hour / 60) // the clocks drift apart
			w.expect(cycle, 0.55)
			w.restartEmpty()
			w.expect(2*time.Second, 0.55)
			w.expect(1500*ms, 0.9)
		})
	}
}

func TestBusyProcessBorrowsAndGivesBack(t *testing.T) {
	w := settled(t, 12, 24, 0)
	busy, idle := w.procs[0], w.procs[1:]
	busy.setDemand(100)
	w.run(50 * ms)
	w.expectRunning(busy, 22)

	for _, p := range idle {
		p.setDemand(100)
	}
	w.run(300 * ms)
	for _, p := range w.procs {
		w.expectRunning(p, 2)
	}

	for _, p := range w.procs {
		p.setDemand(0)
	}
	w.run(2 * time.Second)
	reports := w.reports
	for _, p := range w.procs {
		p.setDemand(2)
		w.expectRunning(p, 2)
	}
	if w.run(time.Second); w.reports-reports > len(w.procs) || w.peak != 24 {
		t.Errorf("loads on their own seats took %d reports in a second, with a peak of %d", w.reports-reports, w.peak)
	}
}

func TestIdleOwnerDoesNotWaitForABorrowersLongLoads(t *testing.T) {
	w := settled(t, 3, 9, 0)
	w.loadTime = lasting(time.Minute)
	w.procs[0].setDemand(100)
	w.run(time.Second)
	w.expectRunning(w.procs[0], 8)
	w.procs[1].setDemand(1)
	w.procs[2].setDemand(0)
	w.run(30 * ms)
	w.expectRunning(w.procs[1], 1)
	if w.cancelled > 0 {
		t.Errorf("%d loads were cancelled with Redis up", w.cancelled)
	}
}

func TestFewPermitsGoRoundWhileHungLoadsHoldTheRest(t *testing.T) {
	w := settled(t, 6, 12, 0)
	w.loadTime = lasting(time.Hour)
	w.procs[0].setDemand(11)
	w.run(time.Second)
	w.procs[0].demand, w.loadTime = 0, lasting(20*ms)
	for _, p := range w.procs[1:] {
		p.setDemand(4)
	}
	w.expect(1500*ms, 0)
}

func TestLoansReturnToTheirOwnersWhenRedisDies(t *testing.T) {
	for _, loadTime := range []time.Duration{20 * ms, time.Minute} {
		w := settled(t, 12, 24, 0)
		w.loadTime = lasting(loadTime)
		w.procs[0].setDemand(100)
		w.run(time.Second)
		w.down = true
		for _, p := range w.procs {
			p.setDemand(100)
		}
		w.run(fallbackAfter)
		for _, p := range w.procs {
			w.expectRunning(p, 2)
		}
		if want := map[bool]int{true: 20}[loadTime > term]; w.peak != 24 || w.cancelled != want {
			t.Errorf("loads of %v: the peak is %d, and %d were cancelled", loadTime, w.peak, w.cancelled)
		}
	}
}

func TestLenderThatIsCutOffAloneGetsItsSeatBack(t *testing.T) {
	w := settled(t, 2, 8, 0)
	w.loadTime = lasting(time.Minute)
	w.procs[0].setDemand(100)
	w.run(time.Second)
	w.procs[1].cutOff = true
	w.procs[1].setDemand(100)
	w.run(fallbackAfter)
	w.expectRunning(w.procs[1], 4)
	w.expectRunning(w.procs[0], 4)
	if w.peak > 8 {
		t.Errorf("%d loads ran at once", w.peak)
	}
}

// A slow report can show a load that has ended, so it does not prove that a seat is in use.
func TestLoadsMakeWayForAnOwnerThatSeemsToHoldItsSeat(t *testing.T) {
	w := settled(t, 2, 2, 0)
	tell := func(p *proc, permits, running int) answer {
		r := p.account.report(p.now(), permits, running)
		r.Want, r.Fallback = running, 0
		text, err := w.call(w.reportScript, ledgerArgs(w.names, "db", r))
		a, parseErr := parseAnswer(text)
		if err := errors.Join(err, parseErr); err != nil {
			t.Fatal(err)
		}
		return a
	}
	borrower, owner := w.procs[0], w.procs[1]
	tell(borrower, 2, 2)
	tell(owner, 0, 1)
	if a := tell(borrower, 2, 2); a.Covered != 1 {
		t.Errorf("%d loads are covered, want only the one on the borrower's own seat", a.Covered)
	}
}

func TestCrashedBorrowerCostsOnlyItsOwnSeat(t *testing.T) {
	w := settled(t, 3, 12, 0)
	w.procs[0].setDemand(100)
	w.run(time.Second)
	w.procs[0].crash()
	w.procs[1].setDemand(100)
	w.procs[2].setDemand(100)
	w.run(time.Second)
	if w.running != 8 {
		t.Errorf("%d loads run a second after the crash", w.running)
	}
	w.run(deadAfter)
	w.checkSeats(12)
}

func TestLoadsFromALargerSeatAreNeverCancelled(t *testing.T) {
	w := settled(t, 1, 6, 0)
	w.loadTime = lasting(20 * time.Second)
	w.procs[0].setDemand(6)
	w.join().setDemand(6)
	w.run(2 * time.Second)
	w.procs[0].leave()
	w.run(15 * time.Second)
	w.expectRunning(w.procs[0], 6)
	w.expectRunning(w.procs[1], 0)
	w.run(3100 * ms)
	w.expectRunning(w.procs[1], 6)
}

func TestOnlyAStrictProcessStopsWhenItIsCutOff(t *testing.T) {
	for strict, want := range map[bool][2]int{false: {4, 1}, true: {0, 0}} {
		w := quietWorld(t, 4)
		w.strict = strict
		w.joinMany(1, 4)
		w.run(2 * time.Second)
		w.down = true
		w.join().setDemand(4)
		w.run(6 * time.Second)
		w.expectRunning(w.procs[0], 4)
		w.run(2 * time.Second)
		w.expectRunning(w.procs[0], want[0])
		w.expectRunning(w.procs[1], want[1])
	}
}

func TestStrictProcessComesBackWithoutTheSeatThatItLost(t *testing.T) {
	for _, lostLedger := range []bool{false, true} {
		t.Run(fmt.Sprint("lost ledger ", lostLedger), func(t *testing.T) {
			w := quietWorld(t, 6)
			w.strict, w.loadTime = true, lasting(time.Minute)
			w.joinMany(2, 0)
			w.run(3 * time.Second)
			stayed, returned := w.procs[0], w.procs[1]
			returned.cutOff = true
			w.run(deadAfter + 2*time.Second)
			stayed.setDemand(6)
			w.expectRunning(stayed, 6)

			if returned.cutOff = false; lostLedger {
				w.restartEmpty()
			}
			returned.setDemand(6)
			w.run(2 * time.Second)
			w.down = true
			if w.run(3 * time.Second); w.peak > 6 {
				t.Errorf("%d loads ran at once%s", w.peak, w.describe())
			}
		})
	}
}

func TestStrictFleetResumesAfterALongOutage(t *testing.T) {
	for _, lostLedger := range []bool{false, true} {
		t.Run(fmt.Sprint("lost ledger ", lostLedger), func(t *testing.T) {
			w := quietWorld(t, 6)
			w.strict = true
			w.joinMany(3, 6)
			w.run(3 * time.Second)
			w.down = true
			w.run(2 * deadAfter)
			if w.down = false; lostLedger {
				w.restartEmpty()
			}
			w.run(2 * time.Second)
			w.expect(time.Second, 0.9)
		})
	}
}

func TestLoadsLongerThanAShiftArePaidBack(t *testing.T) {
	w := settled(t, 16, 4, 1)
	w.down, w.loadTime = true, lasting(time.Second)
	w.run(10 * time.Second)
	if used := w.used(time.Minute); used < 0.5 || used > 1.1 || w.cancelled > 0 {
		t.Errorf("%.0f%% of the budget is used, and %d loads were cancelled", 100*used, w.cancelled)
	}
}

func TestNewcomersWaitForTheHoldersOfALostLedger(t *testing.T) {
	keys := len(quietWorld(t, 1).names.Ledger("db"))
	for key := range keys + 1 {
		t.Run(fmt.Sprint(key), func(t *testing.T) {
			w := settled(t, 2, 8, 8)
			if all := w.names.Ledger("db"); key == keys {
				w.evict(all...)
			} else {
				w.evict(all[key])
			}
			for range 4 {
				w.join().setDemand(8)
			}
			w.expect(1500*ms, 0.7)
			w.run(time.Second)
			w.checkSeats(8)
		})
	}
}

func TestOverrideOutlivesRedisAndEndsOnTime(t *testing.T) {
	for _, loads := range []int{2, 7, 40} {
		t.Run(fmt.Sprint(loads), func(t *testing.T) {
			w := settled(t, 5, 10, 20)
			inForce := func(want int) {
				t.Helper()
				w.peak = 0
				if w.run(300 * ms); w.peak != want {
					t.Fatalf("at %v the peak is %d, want %d%s", w.now, w.peak, want, w.describe())
				}
			}
			w.override(loads, 10*time.Second)
			ends := w.now + 10*time.Second
			w.run(300 * ms)
			inForce(loads)

			w.run(time.Second)
			w.down, w.peak = true, 0
			if w.run(3 * time.Second); w.peak > loads {
				t.Errorf("%d loads ran in the outage", w.peak)
			}
			w.restartEmpty()
			w.run(ends - w.now - 300*ms)
			inForce(loads)
			w.run(300 * ms)
			inForce(10)
			w.run(2 * time.Second)
			w.checkSeats(10)
		})
	}
}

// The loads from before the override hold every seat, so no new one has been dealt when Redis dies.
func TestBudgetThatIsLoweredUnderSlowLoadsHoldsThroughAnOutage(t *testing.T) {
	w := settled(t, 10, 10, 0)
	w.loadTime = lasting(3 * time.Second)
	for _, p := range w.procs {
		p.setDemand(1)
	}
	w.loadTime = lasting(20 * ms)
	w.override(2, time.Hour)
	w.run(time.Second)
	w.down = true
	w.run(2100 * ms)
	w.limit, w.peak = 2, 0
	w.expect(2*cycle, 0.2)
}

func TestLoweredBudgetGivesNoMoreBesideProcessesOfFormat1(t *testing.T) {
	w := quietWorld(t, 6)
	var reportOthers func()
	reportOthers = func() {
		for _, id := range []string{"A", "B", "C", "D", "E"} {
			w.redis.HSet(t.Context(), w.names.Ledger("db")[0], id, fmt.Sprint("1 1 ", (serverEpoch+w.now).Milliseconds(), " 6 6 1"))
		}
		w.after(time.Second, reportOthers)
	}
	reportOthers()
	w.joinMany(3, 4)
	w.run(3 * time.Second)
	w.override(3, time.Hour)
	if w.run(2 * time.Second); w.peak != 1 {
		t.Errorf("%d loads ran beside the five of the others, on a budget of 6", w.peak)
	}
}

func TestSeatsFollowTheLowestLimitAndWhatEachCanUse(t *testing.T) {
	w := quietWorld(t, 20)
	large, small, low := w.joinWith(20, 20), w.joinWith(20, 2), w.joinWith(8, 20)
	seats := func() string {
		w.run(3 * time.Second)
		return fmt.Sprint(large.limit.Permits, small.limit.Permits, low.limit.Permits)
	}
	if got := seats(); got != "3 2 3" {
		t.Errorf("the seats are %s", got)
	}
	low.leave()
	if got := seats(); got != "18 2 0" {
		t.Errorf("the seats are %s", got)
	}
}

func TestCrowdOnADistantRedisIsServed(t *testing.T) {
	for _, roundTrip := range []time.Duration{50 * ms, 150 * ms, 240 * ms} {
		w := quietWorld(t, 3)
		w.latency = lasting(roundTrip / 2)
		w.joinMany(7, 2)
		w.run(6 * time.Second)
		w.expect(4*time.Second, 0.45)
	}
}

func TestCrowdOnASlowRedisGoesOnTheRotaAndComesOffIt(t *testing.T) {
	for _, roundTrip := range []time.Duration{100 * ms, 280 * ms} {
		t.Run(fmt.Sprint(roundTrip), func(t *testing.T) {
			w := quietWorld(t, 2)
			w.strict, w.timeout = true, time.Second
			w.joinMany(8, 2)
			w.run(3 * time.Second)
			near := w.latency
			w.latency = lasting(roundTrip / 2)
			w.run(4 * time.Second)
			w.cancelled, w.loadTime = 0, lasting(30*ms)
			for range 4 {
				w.expect(cycle, 0.6)
			}
			if w.cancelled > 0 {
				t.Errorf("%d loads were cancelled", w.cancelled)
			}
			var prepared time.Duration
			for range cycle / ms {
				if w.run(ms); w.procs[0].limit.ShiftIsNear {
					prepared += ms
				}
			}
			if (prepared - roundTrip).Abs() > 5*ms {
				t.Errorf("loads may prepare for %v before a shift", prepared)
			}
			w.latency = near
			w.run(2 * time.Second)
			w.expect(cycle, 0.9)
		})
	}
}

func TestLoadsAreNotCancelledForASlowRenewal(t *testing.T) {
	for _, roundTrip := range []time.Duration{240 * ms, 280 * ms, 400 * ms} {
		w := quietWorld(t, 8)
		w.strict, w.timeout, w.loadTime = true, time.Second, lasting(2*time.Second)
		w.joinMany(2, 0)
		w.procs[0].distance = roundTrip / 2
		w.run(4 * time.Second)
		w.procs[0].setDemand(8)
		if w.expect(10*time.Second, 0.4); w.cancelled > 0 {
			t.Errorf("at a round trip of %v, %d loads were cancelled", roundTrip, w.cancelled)
		}
	}
}

func TestOneStrayDoesNotStopThoseWhoShareItsPermit(t *testing.T) {
	for name, stray := range map[string]func(*proc){
		"slow":    func(p *proc) { p.distance = 175 * ms },
		"crashed": (*proc).crash,
	} {
		for _, strict := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", strict ", strict), func(t *testing.T) {
				w := quietWorld(t, 1)
				w.strict, w.timeout = strict, time.Second
				w.joinMany(4, 2)
				w.procs[0].setDemand(0)
				w.run(3 * time.Second)
				stray(w.procs[0])
				w.run(2500 * ms)
				for range 3 {
					w.expect(cycle, 0.45)
				}
				w.procs[0].distance = 0
				w.run(2 * time.Second)
				w.expect(cycle, 0.85)
			})
		}
	}
}

// TestReportsCostTheSameInAnyFleet counts calls to Redis, in an idle fleet and while
// two processes a second are replaced.
func TestReportsCostTheSameInAnyFleet(t *testing.T) {
	var idle, deploy []int
	for _, n := range []int{30, 1000} {
		w := settled(t, n, 2*n, 0)
		w.run(time.Second)
		before := w.calls
		w.run(2 * time.Second)
		steady := w.calls - before
		before = w.calls
		for _, p := range w.procs[:4] {
			p.leave()
			w.join()
			w.run(500 * ms)
		}
		idle, deploy = append(idle, steady/n), append(deploy, w.calls-before-steady)
	}
	t.Logf("calls for each idle process in 2 s: %v; for four replacements: %v", idle, deploy)
	if idle[1] > idle[0]+1 || deploy[1] > 2*deploy[0] {
		t.Errorf("the cost grows with the fleet")
	}
}

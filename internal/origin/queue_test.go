package origin

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
	"github.com/levee/levee/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func newTestQueue(limit int) *Queue {
	return NewQueue(QueueConfig{Limit: limit, MaxQueue: 100, MaxWait: 2 * time.Second})
}

func claims(q *Queue, n int, class Class) (all []*Claim) {
	for range n {
		all = append(all, q.Claim(Need{Class: class}, nil))
	}
	return all
}

func phaseOf(c *Claim) Phase {
	phase, _ := c.Status()
	return phase
}

// wantPhases has a letter for each claim: Waiting, Preparing, Ready, Granted or Shed.
func wantPhases(t *testing.T, want string, all ...*Claim) {
	t.Helper()
	var got []byte
	for _, c := range all {
		got = append(got, " WPRGS"[phaseOf(c)])
	}
	if string(got) != want {
		t.Fatalf("the claims are in the phases %s, want %s", got, want)
	}
}

func ready(all ...*Claim) {
	for _, c := range all {
		c.Ready()
	}
}

func TestWithRedisNearbyThereIsATurnForEachPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQueue(2)
		q.NoteLeaseTime(time.Millisecond)
		c := claims(q, 4, Caller)
		wantPhases(t, "PPWW", c...)
		if running := q.Usage().Running; running != 0 {
			t.Errorf("%d permits are held while the loads only prepare", running)
		}
		ready(c[0], c[1])
		c[0].Permit().Release()
		wantPhases(t, "GGPW", c...)
	})
}

func TestLoadsPrepareAheadForAsLongAsALeaseTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQueue(2)
		q.NoteLeaseTime(assumedLoadTime) // so four loads start in the time of two leases
		c := claims(q, 8, Caller)
		wantPhases(t, "PPPPPPWW", c...)
		ready(c[:6]...)
		wantPhases(t, "GGRRRRWW", c...)
		c[0].Permit().Release()
		wantPhases(t, "GGGRRRPW", c...)
	})
}

func TestNothingPreparesAheadWhileLoadsHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQueue(1)
		q.NoteLeaseTime(assumedLoadTime / 2)
		c := claims(q, 3, Caller)
		c[0].Ready()
		time.Sleep(c[1].Ready())
		if !c[1].Requeue() {
			t.Fatal("a claim with no permit could not go back")
		}
		wantPhases(t, "GWW", c...)
		c[0].Permit().Release()
		if phaseOf(c[1]) != Preparing {
			t.Error("the claim that went back has lost its place")
		}
	})
}

func TestCallersPassBackgroundLoadsThatAreReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQueue(1)
		q.NoteLeaseTime(assumedLoadTime)
		background := claims(q, 3, Background)
		ready(background...)
		caller := claims(q, 1, Caller)[0]
		caller.Ready()
		background[0].Permit().Release()
		wantPhases(t, "GRRG", append(background, caller)...)
	})
}

func TestClaimThatStepsAsideLetsTheNextPassAndThenIsFirstInLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQueue(1)
		c := claims(q, 2, Caller)
		c[0].StepAside()
		wantPhases(t, "PP", c...)
		c[1].Ready()
		time.Sleep(time.Minute) // which is no part of its wait
		if c[0].StepBack() {
			t.Fatal("it went on with no turn free")
		}
		time.Sleep(1500 * time.Millisecond) // so that the line is served newest first
		c = append(c, claims(q, 1, Caller)...)
		c[1].Permit().Release()
		wantPhases(t, "PGW", c...)
	})
}

func TestClaimsThatPiledUpBehindAStallKeepToTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(QueueConfig{Limit: 1000, MaxQueue: 1000, MaxWait: time.Hour, Rate: 10})
		defer q.Close()
		c := claims(q, 100, Caller)
		for _, claim := range c {
			claim.StepAside() // which passes its token on to the next
		}
		wantPhases(t, strings.Repeat("P", 100), c...)
		for _, claim := range c {
			claim.StepBack()
		}
		time.Sleep(1050 * time.Millisecond)
		if waiting := q.Usage().Queued; waiting != 89 {
			t.Errorf("%d of 100 had their turn in a second, want the first and ten more", 100-waiting)
		}
	})
}

func TestMaxWaitHoldsWhileLoadsHangAndTurnsRunAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const leaseTime = 100 * time.Millisecond
		q := newTestQueue(50)
		ready(claims(q, 50, Caller)...)
		q.NoteLeaseTime(leaseTime)
		began := time.Now()
		_, err := q.Acquire(t.Context(), Need{Class: Caller})
		if waited := time.Since(began); !errors.Is(err, ErrWaited) || waited != q.cfg.MaxWait+2*leaseTime {
			t.Errorf("got %v after %v", err, waited)
		}
	})
}

func TestTimeSpentOnLeasesIsAddedToTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQueue(0)
		c := claims(q, 1, Caller)[0]
		q.NoteLeaseTime(100 * time.Millisecond)
		time.Sleep(2199 * time.Millisecond)
		wantPhases(t, "W", c)
		time.Sleep(2 * time.Millisecond)
		if _, err := c.Status(); !errors.Is(err, ErrWaited) || !errors.Is(err, errs.ErrOverloaded) {
			t.Errorf("got %v, want the claim shed for its wait", err)
		}
	})
}

func TestFullQueueShedsTheLowestClassAndThenTheLatest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(QueueConfig{MaxQueue: 2, MaxWait: time.Second})
		c := slices.Concat(claims(q, 1, Background), claims(q, 3, Caller))
		wantPhases(t, "SWWS", c...)
		q.Close()
		wantPhases(t, "SSSS", c...)
	})
}

func TestRefreshUsesThePermitsThatBatchLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQueue(2)
		c := slices.Concat(claims(q, 2, Batch), claims(q, 2, Background))
		ready(c[0], c[2])
		wantPhases(t, "GWGW", c...)
		c[0].Permit().Release()
		wantPhases(t, "GPGW", c...)
	})
}

func TestFullQueueShedsTheNoisyTenantEvenIfItsClaimsAreReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(QueueConfig{Limit: 1, MaxQueue: 2, MaxWait: time.Second})
		q.NoteLeaseTime(assumedLoadTime)
		noisy := claims(q, 3, Caller)
		ready(noisy...)
		wantPhases(t, "GRSP", append(noisy, q.Claim(Need{Class: Caller, Tenants: []string{"quiet"}}, nil))...)
	})
}

func TestTenantsTakeMemoryOnlyWhileTheyWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQueue(0)
		for i := range 10_000 {
			q.Claim(Need{Class: Caller, Tenants: []string{fmt.Sprint(i)}}, nil)
		}
		line := &q.waiting[Caller]
		q.mu.Lock()
		full := len(line.named)
		q.mu.Unlock()
		time.Sleep(time.Minute)
		q.Close()
		if left := len(line.named) + len(line.byLength) + line.rotation.len; full != q.cfg.MaxQueue || left > 0 {
			t.Errorf("a full queue had %d lanes, and an empty one has %d", full, left)
		}
	})
}

func TestPermitIsLentToOneLoadAtATime(t *testing.T) {
	q := newTestQueue(1)
	outer := claims(q, 1, Caller)[0]
	outer.Ready()
	need := Need{Class: Caller, Loans: []*Loan{{lender: outer.Permit()}}}
	first, second := q.Claim(need, nil), q.Claim(need, nil)
	first.Ready()
	wantPhases(t, "GW", first, second)
	first.Permit().Release()
	second.Ready()
	outer.Permit().Release()
	if u := q.Usage(); u.Running != 1 || u.Peak != 1 {
		t.Errorf("with only the borrower running, got %+v", u)
	}
}

func TestUncertainLoadTakesOnlyATurnThatNobodyWants(t *testing.T) {
	q := newTestQueue(1)
	first := q.ClaimIfFree(Need{Class: Caller}, nil)
	if first == nil || q.ClaimIfFree(Need{Class: Caller}, nil) != nil {
		t.Fatal("want exactly one turn")
	}
	rated := NewQueue(QueueConfig{Limit: 1, Rate: 10})
	if rated.ClaimIfFree(Need{Class: Caller}, nil) != nil {
		t.Error("it has spent a share of the rate")
	}
}

// The owners of claims do anything that they may, in any order.
func TestNoOrderOfCallsPassesALimitOrStrandsAClaim(t *testing.T) {
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			const limit, maxQueue = 3, 6
			random := rand.New(rand.NewPCG(seed, 0))
			q := NewQueue(QueueConfig{Limit: limit, MaxQueue: maxQueue, MaxWait: time.Second})
			var live []*Claim
			for range 300 {
				if live = stepAtRandom(random, q, live); q.Usage().Running > limit || q.Usage().Queued > maxQueue {
					t.Fatalf("seed %d: %+v", seed, q.Usage())
				}
			}
			q.SetLimit(Limit{Permits: 1, Until: clock.Never})
			for progress := true; progress; {
				before := fmt.Sprint(q.Usage(), len(live))
				live = slices.DeleteFunc(live, advance)
				progress = fmt.Sprint(q.Usage(), len(live)) != before
			}
			if u := q.Usage(); len(live) > 0 || u.Running+u.Queued > 0 || q.runningIn != [Classes]int{} || q.turns != [Classes]int{} || len(q.borrowers) > 0 {
				t.Fatalf("seed %d: %d claims are stranded: %+v, turns %v", seed, len(live), u, q.turns)
			}
		})
	}
}

// advance does what the claim's owner would do next, and reports whether that was the end.
func advance(c *Claim) (ended bool) {
	if phaseOf(c) == Preparing {
		c.Ready()
	}
	if phaseOf(c) == Granted {
		c.Permit().releaseAfterLoad(time.Millisecond)
	}
	return phaseOf(c) >= Granted
}

func stepAtRandom(random *rand.Rand, q *Queue, live []*Claim) []*Claim {
	need := Need{Class: Class(random.IntN(Classes)), Tenants: []string{"", "a", "b", "c"}[random.IntN(3):][:random.IntN(3)]}
	if len(live) == 0 {
		return append(live, q.Claim(need, nil))
	}
	if lender := live[random.IntN(len(live))]; phaseOf(lender) == Granted {
		need.Loans = []*Loan{{lender: lender.Permit()}}
	}
	i := random.IntN(len(live))
	switch c := live[i]; random.IntN(12) {
	case 0, 1, 2:
		return append(live, q.Claim(need, nil))
	case 3:
		c.Update(need)
	case 4:
		if c.StepAside(); random.IntN(2) == 0 {
			c.StepBack()
		}
	case 5:
		c.Requeue()
	case 6:
		q.NoteLeaseTime(time.Duration(random.IntN(20)) * time.Millisecond)
		time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
	case 7:
		limit := random.IntN(4)
		q.SetLimit(Limit{Permits: limit, Until: clock.Never})
		q.Withdraw(limit)
	case 8:
		for _, loan := range c.need.Loans {
			loan.End()
		}
	case 9:
		c.Cancel()
		return slices.Delete(live, i, i+1)
	default:
		if phaseOf(c) == Preparing {
			c.Ready()
		} else if advance(c) {
			return slices.Delete(live, i, i+1)
		}
	}
	return live
}

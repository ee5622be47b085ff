package origin

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee/internal/clock"
)

func newFleetQueue(limit int) *Queue {
	return NewQueue(QueueConfig{Limit: limit, MaxQueue: 100, MaxWait: 2 * time.Second, InFleet: true})
}

func granted(q *Queue, class Class) *Permit {
	c := q.Claim(Need{Class: class}, nil)
	c.Ready()
	return c.Permit()
}

func contextOf(t *testing.T, p *Permit) context.Context {
	ctx, stop := p.Context(t.Context())
	t.Cleanup(stop)
	return ctx
}

func isWithdrawn(ctx context.Context) bool { return errors.Is(context.Cause(ctx), ErrWithdrawn) }

func TestLimitRunsOutByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newFleetQueue(0)
		c := claims(q, 4, Caller)
		q.SetLimit(Limit{Permits: 3, Until: clock.Now().Add(time.Second)})
		c[0].Ready()
		wantPhases(t, "GPPW", c...)
		time.Sleep(time.Second)
		ready(c[1], c[2])
		wantPhases(t, "GRRW", c...)
		c[0].Permit().Release()
		wantPhases(t, "GRRW", c...)
		q.SetLimit(Limit{Permits: 1, Until: clock.Never})
		wantPhases(t, "GGRW", c...)
	})
}

func TestBacklogFromATimeWithNoPermitIsServedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newFleetQueue(0)
		c := claims(q, 3, Caller)
		time.Sleep(1500 * time.Millisecond)
		q.SetLimit(Limit{Permits: 1, Until: clock.Never})
		wantPhases(t, "PWW", c...)
	})
}

func TestLimitThatHasRunOutGivesNoTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newFleetQueue(0)
		q.SetLimit(Limit{Permits: 1, Until: clock.Now().Add(time.Second)})
		time.Sleep(time.Second)
		if limit := q.Usage().Limit; limit != 0 {
			t.Errorf("the limit reads %d, want 0", limit)
		}
		wantPhases(t, "W", claims(q, 1, Caller)...)
	})
}

func TestBatchIsServedWhileTheLimitComesAndGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newFleetQueue(0)
		for _, c := range claims(q, 5, Batch) {
			q.SetLimit(Limit{Permits: 1, Until: clock.Never})
			q.SetLimit(Limit{})
			time.Sleep(c.Ready())
			c.Requeue()
			q.SetLimit(Limit{Permits: 1, Until: clock.Never})
			c.Ready()
			wantPhases(t, "G", c)
			q.SetLimit(Limit{})
			c.Permit().Release()
		}
	})
}

func TestDemandCountsEveryClaimThatCouldUseAPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newFleetQueue(2)
		p := granted(q, Batch)
		waiting := slices.Concat(claims(q, 3, Batch), claims(q, 2, Caller), claims(q, 1, Background))
		if r := q.Read(); r != (Reading{Running: 1, Demand: 7, PeakDemand: 7}) {
			t.Errorf("got %+v", r)
		}
		for _, c := range waiting {
			c.Cancel()
		}
		p.releaseAfterLoad(time.Second)
		if first, second := q.Read(), q.Read(); first != (Reading{PeakDemand: 7, SlowLoad: time.Second}) || second.PeakDemand != 0 {
			t.Errorf("got %+v and then %+v", first, second)
		}
	})
}

func TestClaimsThatTheRateHoldsBackDemandOnePermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(QueueConfig{Limit: 10, MaxQueue: 10, MaxWait: time.Second, Rate: 1})
		defer q.Close()
		claims(q, 5, Caller)
		if demand := q.Read().Demand; demand != 2 {
			t.Errorf("the demand is %d, want the claim that has its turn and one more", demand)
		}
	})
}

func TestShortageIsSignalledAtEachNewPeakAboveTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newFleetQueue(1)
		want := func(signals int, when string) {
			t.Helper()
			if len(q.Shortage()) != signals {
				t.Fatalf("%s: want %d signals", when, signals)
			}
			if signals > 0 {
				<-q.Shortage()
			}
		}
		granted(q, Caller)
		want(0, "at the limit")
		claims(q, 1, Batch)[0].Cancel()
		want(1, "above it")
		claims(q, 1, Caller)[0].Cancel()
		want(0, "at the same peak")
		q.Read()
		claims(q, 1, Caller)
		want(1, "after a reading")
	})
}

func TestWithdrawCancelsTheNewestLoadsAndTheirBorrowers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newFleetQueue(3)
		oldest, began := contextOf(t, granted(q, Caller)), clock.Now()
		time.Sleep(time.Second)
		lender, notStarted := granted(q, Caller), granted(q, Caller)
		need := Need{Class: Caller, Loans: []*Loan{{lender: lender}}}
		nested := q.Claim(need, nil)
		nested.Ready()
		running := []context.Context{contextOf(t, lender), contextOf(t, nested.Permit())}

		q.Withdraw(1)
		if oldest.Err() != nil || !isWithdrawn(running[0]) || !isWithdrawn(running[1]) || !isWithdrawn(contextOf(t, notStarted)) {
			t.Error("want every load cancelled but the oldest")
		}
		nested.Permit().Release()
		wantPhases(t, "W", q.Claim(need, nil)) // a withdrawn permit is not lent again
		if old, all := q.RunningSince(began), q.RunningSince(clock.Now()); old != 1 || all != 3 {
			t.Errorf("%d old permits are out and %d in all, want 1 and 3", old, all)
		}
		lender.Release()
		if all := q.RunningSince(clock.Now()); all != 2 {
			t.Errorf("%d permits are out, want 2", all)
		}
	})
}

func TestPermitOutsideAFleetCostsNoContext(t *testing.T) {
	if contextOf(t, granted(newTestQueue(1), Caller)) != t.Context() {
		t.Error("got a new context")
	}
}

func TestLoadDoesNotStartOnAWithdrawnPermit(t *testing.T) {
	o := newTestOrigin()
	load := &Load{Permit: granted(o.queue, Caller), Source: &o.calls}
	o.queue.Withdraw(0)
	_, err := Run(t.Context(), o, load, func(context.Context) (int, error) { return 0, nil })
	if !errors.Is(err, ErrWithdrawn) || load.Started() || !load.Withdrawn() || o.Stats().Running != 0 {
		t.Errorf("got %v and %+v", err, o.Stats())
	}
}

func TestMemberWithNoQueueWaitsForThePermitsThatItIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(QueueConfig{MaxWait: time.Second, InFleet: true})
		c := claims(q, 2, Caller)
		wantPhases(t, "WS", c...)
		if len(q.Shortage()) == 0 || q.Read().Demand != 1 {
			t.Error("the fleet is not asked for a permit")
		}
		q.SetLimit(Limit{Permits: 1, Until: clock.Never})
		ready(c[0])
		wantPhases(t, "GS", c[0], q.Claim(Need{Class: Caller}, nil))
		q.SetLimit(Limit{Until: clock.Never})
		wantPhases(t, "S", claims(q, 1, Caller)...) // it runs a load already

		q.SetLimit(Limit{Permits: 1, Seat: 3, Until: clock.Never})
		wantPhases(t, "WWS", claims(q, 3, Caller)...)
		q.Close()
	})
}

func TestLoadPreparesBeforeItsShiftButDoesNotStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(QueueConfig{MaxQueue: 10, MaxWait: time.Second, InFleet: true})
		c := claims(q, 2, Caller)
		wantPhases(t, "WW", c...)
		q.SetLimit(Limit{ShiftIsNear: true, Until: clock.Never})
		wantPhases(t, "PW", c...)
		ready(c[0])
		wantPhases(t, "RW", c...)
		q.SetLimit(Limit{Permits: 1, Until: clock.Never})
		wantPhases(t, "GW", c...)
		q.Close()
	})
}

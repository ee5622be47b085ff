package origin

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
)

// elapse moves the bubble's clock on, and lets the timers that are then due do their work.
func elapse(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func TestLowPriorityWaitsOnlyBrieflyBehindOtherLoads(t *testing.T) {
	for _, q := range []func(int) *Queue{newTestQueue, newFleetQueue} {
		synctest.Test(t, func(t *testing.T) {
			q := q(1)
			granted(q, Caller)
			c := append(claims(q, 1, LowPriority), claims(q, 1, Caller)...)
			elapse(briefWait - 1)
			wantPhases(t, "WW", c...)
			q.SetLimit(Limit{Permits: 1, Seat: 1, Until: clock.Never}) // as at each heartbeat
			elapse(1)
			wantPhases(t, "SW", c...)
			if _, err := c[0].Status(); !errors.Is(err, errs.ErrOverloaded) {
				t.Errorf("it was shed with %v", err)
			}
			if u := q.Usage(); u.ShedFull != 1 || u.ShedWaited != 0 {
				t.Errorf("the counts are %+v", u)
			}
		})
	}
}

func TestLowPriorityThatPreparedAheadWaitsNoLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQueue(1)
		q.NoteLeaseTime(assumedLoadTime)
		granted(q, LowPriority)
		began := time.Now()
		_, err := q.Acquire(t.Context(), Need{Class: LowPriority})
		if waited := time.Since(began); err == nil || waited != briefWait+2*assumedLoadTime {
			t.Errorf("got %v after %v", err, waited)
		}
	})
}

func TestLowPriorityWaitsForPermitsThatTheFleetOwes(t *testing.T) {
	for name, before := range map[string]Limit{
		"a shift or a loan":    {},
		"a seat that it lent":  {Seat: 2},
		"the rest of its seat": {Seat: 2, Permits: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := newFleetQueue(0)
				before.Until = clock.Never
				q.SetLimit(before)
				for range before.Permits {
					granted(q, Caller)
				}
				c := claims(q, 3, LowPriority)
				elapse(9*briefWait - 1)
				wantPhases(t, "WWW", c...)

				q.SetLimit(Limit{Permits: max(before.Seat, 1), Seat: before.Seat, Until: clock.Never})
				c[0].Ready()
				elapse(briefWait - 1)
				wantPhases(t, "GWW", c...)
				c[0].Permit().Release()
				c[1].Ready()
				elapse(1)
				wantPhases(t, "GGS", c...)
			})
		})
	}
}

func TestLowPriorityWaitsNoLongerThanMaxWaitForTheFleet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newFleetQueue(0)
		began := time.Now()
		_, err := q.Acquire(t.Context(), Need{Class: LowPriority})
		if waited := time.Since(began); err == nil || waited != q.cfg.MaxWait || q.Usage().ShedWaited != 1 {
			t.Errorf("got %v after %v, with %+v", err, waited, q.Usage())
		}
	})
}

func TestLowPriorityKeepsTheWholeWaitIfAnotherKeyOrCallerNeedsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQueue(1)
		loan := &Loan{lender: granted(q, Caller), load: &Load{}}
		nested := Need{Class: LowPriority, Loans: []*Loan{loan}}
		c := []*Claim{q.Claim(nested, nil), q.Claim(nested, nil), q.Claim(Need{Class: LowPriority}, nil)}
		c[2].Update(Need{Class: Caller})
		elapse(q.cfg.MaxWait - 1)
		wantPhases(t, "PWW", c...)
	})
}

func TestLowPriorityHasACapApartFromBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQueue(4)
		batch := claims(q, 4, Batch)
		ready(batch[:3]...)
		wantPhases(t, "GGGWP", append(batch, claims(q, 1, LowPriority)...)...)
	})
}

package origin

// This file has how long a claim waits.

import (
	"context"
	"fmt"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
)

// briefWait is how long a load whose key probably does not exist waits behind other loads.
// Such keys come in floods that no wait would drain, and each holds up its caller. It is not
// zero, so that a burst of new keys is served if loads are quick.
const briefWait = 100 * time.Millisecond

var errProbablyAbsent = fmt.Errorf("%w (%v, as the filter does not know the key)", ErrWaited, briefWait)

// timeLeft is how much longer the claim may wait, for its turn and its permit together.
// The time in which other loads only prepare is added to MaxWait, or a slow Redis would
// shed callers that a dead one lets through.
func (c *Claim) timeLeft() time.Duration {
	q := c.q
	if c.need.Class.IsBackground() || q.cfg.MaxWait == clock.Forever {
		return clock.Forever
	}
	end := c.since.Add(q.cfg.MaxWait)
	if briefEnd, sooner := c.briefEnd(); sooner {
		end = briefEnd
	}
	return end.Add(min(q.lookahead.span(), q.cfg.MaxWait)).Sub(clock.Now())
}

// briefEnd returns when the claim's briefWait ends, if it has one that ends before MaxWait.
//
// That wait does not begin while the fleet owes the process permits, as the origin may well be
// idle. A nested load has none, since it can borrow a permit and its failure fails another key.
func (c *Claim) briefEnd() (end clock.Instant, sooner bool) {
	q := c.q
	if c.need.Class != LowPriority || len(c.need.Loans) > 0 {
		return 0, false
	}
	began := max(c.since, q.owedAt)
	if q.due() > 0 {
		began = clock.Now()
	}
	end = began.Add(briefWait)
	return end, end < c.since.Add(q.cfg.MaxWait)
}

// discountPreparation leaves the claim's own preparation out of its wait. Those that
// follow a Requeue do count, so that going round and round cannot prolong the wait.
func (c *Claim) discountPreparation() {
	if !c.requeued {
		c.since = c.since.Add(clock.Now().Sub(c.turnAt))
	}
}

func (c *Claim) waitAtFront() {
	c.moveTo(Waiting)
	c.q.waiting[c.need.Class].moveToFront(c)
	c.startWaiting()
}

func (c *Claim) startWaiting() {
	c.q.dispatch()
	c.q.shedIfFull(c)
	c.armTimer()
}

// armTimer has a claim that waits for its turn shed when it has no time left.
func (c *Claim) armTimer() {
	if c.phase != Waiting || c.timeLeft() == clock.Forever {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(c.timeLeft(), func() {
		c.q.mu.Lock()
		defer c.q.mu.Unlock()
		switch left := c.timeLeft(); {
		case c.timer != timer: // the claim has moved on since the timer fired
		case left > 0:
			c.timer.Reset(left)
		default:
			c.shedForWaiting()
		}
	})
	c.timer = timer
}

func (c *Claim) shedForWaiting() {
	if _, early := c.briefEnd(); early {
		c.q.shedFull++ // shedWaited is of those that a longer MaxWait could have saved
		c.shed(errs.Overloaded(errProbablyAbsent))
	} else {
		c.q.shedWaited++
		c.shed(errs.Overloaded(fmt.Errorf("%w (%v)", ErrWaited, c.q.cfg.MaxWait)))
	}
	c.q.dispatch()
}

// Acquire waits for a permit, for work that has nothing to prepare.
func (q *Queue) Acquire(ctx context.Context, need Need) (*Permit, error) {
	wake := make(chan struct{}, 1)
	c := q.Claim(need, wake)
	var hold time.Duration
	var overdue <-chan time.Time
	for {
		switch phase, err := c.Status(); phase {
		case Granted:
			return c.Permit(), nil
		case Shed:
			return nil, err
		case Preparing:
			hold, overdue = c.Ready(), nil
			continue
		case Ready:
			if overdue == nil {
				overdue = time.After(hold)
			}
		case Waiting:
		}
		select {
		case <-wake:
		case <-overdue:
			c.Requeue()
		case <-ctx.Done():
			c.Cancel()
			return nil, ctx.Err()
		}
	}
}

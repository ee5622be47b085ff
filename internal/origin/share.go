package origin

// This file has what a fleet needs of a queue: to set its limit, to learn its demand,
// and to take back permits that are no longer this process's.

import (
	"context"
	"errors"
	"time"

	"github.com/levee/levee/internal/clock"
)

// ErrWithdrawn is the reason for cancelling a load whose permit the process has lost, or
// whose lender has taken it back.
var ErrWithdrawn = errors.New("this process lost its permit while the load ran")

// A Limit is how many permits a queue may give out, and until when. From then on it gives
// out none until it has a new Limit. The queue sees to that itself, so that a process that
// wakes from a pause cannot start loads on permits that ran out meanwhile.
type Limit struct {
	Permits int
	Until   clock.Instant
	// Seat is how many whole permits are the process's own, whether or not it has lent them.
	Seat int
	// ShiftIsNear means that a permit comes within a round trip, so loads may prepare for it.
	ShiftIsNear bool
}

// SetLimit changes the number of permits. Those already out are not called back.
func (q *Queue) SetLimit(limit Limit) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.limit == 0 && !q.shiftIsNear && (limit.Permits > 0 || limit.ShiftIsNear) {
		q.resumedAt = clock.Now()
	}
	if q.due() > 0 {
		q.owedAt = clock.Now()
	}
	q.limit, q.limitUntil, q.seat, q.shiftIsNear = limit.Permits, limit.Until, limit.Seat, limit.ShiftIsNear
	q.dispatch()
}

// due is how many more permits the fleet will give if it is asked: the rest of the seat, or
// one to a process that has none. Only a claim that waits can ask, so that many may wait
// however short the queue is.
func (q *Queue) due() int {
	if !q.cfg.InFleet {
		return 0
	}
	q.expireLimit()
	return max(q.seat, 1) - max(q.limit, q.running)
}

// turnLimit is the number of permits that turns are given for.
func (q *Queue) turnLimit() int {
	if q.expireLimit(); q.limit == 0 && q.shiftIsNear {
		return 1
	}
	return q.limit
}

// permitFree reports whether one more permit may go out now.
func (q *Queue) permitFree() bool {
	q.expireLimit()
	return q.running < q.limit
}

func (q *Queue) expireLimit() {
	if q.limitUntil != clock.Never && clock.Now() >= q.limitUntil {
		q.limit = 0
	}
}

// demand is how many permits the queue could put to use now. Claims that the rate holds
// back can use only one more between them.
func (q *Queue) demand() int {
	n := q.waiting.len()
	if q.nextToken != nil {
		n = min(n, 1)
	}
	for _, turns := range q.turns {
		n += turns
	}
	return n + q.running
}

// noteDemand follows each change that can raise the demand.
func (q *Queue) noteDemand() {
	demand := q.demand()
	if demand <= q.peakDemand {
		return
	}
	if q.peakDemand = demand; demand > q.limit {
		select {
		case q.shortage <- struct{}{}:
		default:
		}
	}
}

// Shortage receives when the demand is above the limit, and higher than at any time since
// the last Reading.
func (q *Queue) Shortage() <-chan struct{} { return q.shortage }

// A Reading is a queue's state as its fleet needs to know it.
type Reading struct {
	Running int
	// Demand is how many permits the queue could use now, and PeakDemand the most since
	// the last reading.
	Demand, PeakDemand int
	// SlowLoad is how long the slowest of the recent loads took; 0 until one has ended.
	SlowLoad time.Duration
}

// Read takes a Reading.
func (q *Queue) Read() Reading {
	q.mu.Lock()
	defer q.mu.Unlock()
	r := Reading{Running: q.running, Demand: q.demand(), SlowLoad: q.slowLoad}
	r.PeakDemand, q.peakDemand = max(q.peakDemand, r.Demand), r.Demand
	return r
}

// RunningSince counts the permits that went out at t or before, and are not back.
func (q *Queue) RunningSince(t clock.Instant) (n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for p := q.out.oldest; p != nil && p.since <= t; p = p.newer {
		n++
	}
	return n
}

// Withdraw cancels the loads on all but keep permits. It keeps the calls of Do first, as
// they cannot be repeated, and then the oldest. Each permit stays out until its load returns.
func (q *Queue) Withdraw(keep int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.running <= keep {
		return
	}
	for _, once := range [...]bool{true, false} {
		for p := q.out.oldest; p != nil; p = p.newer {
			if p.once.Load() != once {
				continue
			}
			if keep--; keep < 0 {
				p.withdraw()
			}
		}
	}
}

// withdraw also reaches the nested loads that have borrowed the permit.
func (p *Permit) withdraw() {
	for ; p != nil; p = p.borrower {
		if p.withdrawn.Store(true); p.cancel != nil {
			p.cancel(ErrWithdrawn)
		}
	}
}

// Context returns a context that is cancelled, with the cause ErrWithdrawn, if the permit
// is withdrawn. It is called once, for the work that the permit is for.
func (p *Permit) Context(parent context.Context) (ctx context.Context, stop func()) {
	if !p.q.cfg.InFleet && p.loan == nil {
		return parent, func() {}
	}
	ctx, cancel := context.WithCancelCause(parent)
	p.q.mu.Lock()
	defer p.q.mu.Unlock()
	if p.cancel = cancel; p.withdrawn.Load() {
		cancel(ErrWithdrawn)
	}
	return ctx, func() { cancel(nil) }
}

// A permitList holds the permits that are counted, from oldest to newest.
// It is linked through the permits, so that a load costs it no allocation.
type permitList struct{ oldest, newest *Permit }

func (l *permitList) add(p *Permit) {
	if p.older = l.newest; p.older == nil {
		l.oldest = p
	} else {
		p.older.newer = p
	}
	l.newest = p
}

func (l *permitList) remove(p *Permit) {
	if p.older == nil {
		l.oldest = p.newer
	} else {
		p.older.newer = p.newer
	}
	if p.newer == nil {
		l.newest = p.older
	} else {
		p.newer.older = p.older
	}
	p.older, p.newer = nil, nil
}

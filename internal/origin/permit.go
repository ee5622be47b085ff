package origin

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
)

// A Permit is the right to run one load. The queue's lock guards its fields.
//
// One that is counted takes up a place under the limit. One that is borrowed shares the
// place of its lender, and is counted only if it outlasts its loan; see loan.go.
type Permit struct {
	q        *Queue
	loan     *Loan         // nil unless it is borrowed
	borrower *Permit       // nil unless it is lent
	onVacate chan struct{} // made when its lender waits for it

	class     Class
	counted   bool
	overdue   bool // see markOverdue
	released  bool // its own load is over
	vacated   bool // and so is that of any borrower that shares its place
	withdrawn atomic.Bool
	once      atomic.Bool // its load is a call of Do, which is not repeated after a withdrawal

	// These serve the fleet; see share.go.
	since        clock.Instant
	older, newer *Permit
	cancel       context.CancelCauseFunc
}

func (q *Queue) newPermit(class Class) *Permit {
	p := &Permit{q: q, class: class}
	p.count()
	q.lookahead.lastGrant = p.since
	return p
}

func (p *Permit) count() {
	q := p.q
	p.counted, p.since = true, clock.Now()
	q.addBusyTime(p.since)
	q.out.add(p)
	q.running++
	q.peak = max(q.peak, q.running)
	q.runningIn[p.class]++
}

func (p *Permit) uncount() {
	q := p.q
	q.addBusyTime(clock.Now())
	q.out.remove(p)
	q.runningIn[p.class]--
	if q.running--; q.running == 0 && q.closed {
		close(q.idle)
	}
}

// Release gives the permit back. If it is lent, the place stays taken until the
// borrower is done too.
func (p *Permit) Release() {
	p.q.mu.Lock()
	defer p.q.mu.Unlock()
	p.release()
	p.q.dispatch()
}

// releaseAfterLoad is Release for a permit on which a load has run for the given time.
func (p *Permit) releaseAfterLoad(took time.Duration) {
	p.q.mu.Lock()
	defer p.q.mu.Unlock()
	p.q.lookahead.noteLoad(took)
	p.q.slowLoad = max(took, p.q.slowLoad-p.q.slowLoad/16)
	p.release()
	p.q.dispatch()
}

func (p *Permit) release() {
	if p.released {
		return
	}
	if p.released = true; p.overdue {
		p.q.overdue.Add(-1)
	}
	// Each lender that was released earlier has kept its place only for this permit.
	for p.released && !p.vacated && (p.borrower == nil || p.borrower.counted) {
		if p.vacated = true; p.counted {
			p.uncount()
		}
		if p.onVacate != nil {
			close(p.onVacate)
		}
		if p.loan == nil {
			return
		}
		p = p.loan.lender
		p.borrower = nil
	}
}

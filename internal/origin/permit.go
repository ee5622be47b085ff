package origin

import (
	"context"
	"time"

	"github.com/levee/levee/internal/clock"
)

// A Permit is the right to run one load. The queue's lock guards its fields.
type Permit struct {
	q        *Queue
	lender   *Permit // nil unless it is borrowed
	borrower *Permit // nil unless it is lent
	released bool

	// These serve the fleet; see share.go.
	since        clock.Instant
	older, newer *Permit
	withdrawn    bool
	cancel       context.CancelCauseFunc
}

func (q *Queue) newPermit(lender *Permit) *Permit {
	p := &Permit{q: q, lender: lender}
	if lender != nil {
		lender.borrower, p.withdrawn = p, lender.withdrawn
		return p
	}
	q.running++
	q.peak = max(q.peak, q.running)
	p.since = clock.Now()
	q.lookahead.lastGrant = p.since
	q.out.add(p)
	return p
}

func (p *Permit) canLend() bool { return p.borrower == nil && !p.released }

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
	q := p.q
	p.released = true
	for ; p.released && p.borrower == nil; p = p.lender {
		if p.lender == nil {
			q.out.remove(p)
			if q.running--; q.running == 0 && q.closed {
				close(q.idle)
			}
			return
		}
		p.lender.borrower = nil
	}
}

package origin

import (
	"time"

	"github.com/levee/levee/internal/clock"
)

// A Permit is the right to run one load. The queue's lock guards its fields.
type Permit struct {
	q        *Queue
	lender   *Permit // nil unless it is borrowed
	lent     bool
	released bool
}

func (q *Queue) newPermit(lender *Permit) *Permit {
	if lender != nil {
		lender.lent = true
	} else {
		q.running++
		q.peak = max(q.peak, q.running)
		q.lookahead.lastGrant = clock.Now()
	}
	return &Permit{q: q, lender: lender}
}

func (p *Permit) canLend() bool { return !p.lent && !p.released }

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
	p.release()
	p.q.dispatch()
}

func (p *Permit) release() {
	if p.released {
		return
	}
	q := p.q
	p.released = true
	for ; p.released && !p.lent; p = p.lender {
		if p.lender == nil {
			if q.running--; q.running == 0 && q.closed {
				close(q.idle)
			}
			return
		}
		p.lender.lent = false
	}
}

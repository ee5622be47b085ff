package budget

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
	}
	return &Permit{q: q, lender: lender}
}

// From reports whether q granted the permit.
func (p *Permit) From(q *Queue) bool { return p.q == q }

func (p *Permit) canLend() bool { return !p.lent && !p.released }

// Release gives the permit back. If it is lent, the place stays taken until the
// borrower is done too.
func (p *Permit) Release() {
	q := p.q
	q.mu.Lock()
	defer q.mu.Unlock()
	if p.released {
		return
	}
	p.released = true
	for ; p.released && !p.lent; p = p.lender {
		if p.lender == nil {
			if q.running--; q.running == 0 && q.closed {
				close(q.idle)
			}
			break
		}
		p.lender.lent = false
	}
	q.dispatch()
}

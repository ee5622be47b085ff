package origin

// This file has how a load that waits for a nested one lends it its permit.

import (
	"slices"
	"time"
)

// A Loan offers a running load's permit for the length of one call that its loader makes.
// The loader does not query while it waits for that call, so the two can share one place.
// The queue's lock guards the fields.
type Loan struct {
	lender *Permit
	load   *Load // that runs on the lender
	ended  bool
}

// available is false while an earlier borrower runs, even one that is counted. Otherwise a
// loader that gave up on one nested call after another could leave any number running.
func (l *Loan) available() bool {
	p := l.lender
	return !l.ended && p.borrower == nil && !p.released && !p.withdrawn.Load()
}

// lendPermit serves one claim that can borrow. A borrowed permit could serve nobody
// else, so a claim that has yet to prepare gets it along with its turn.
func (q *Queue) lendPermit() bool {
	for _, c := range q.borrowers {
		i := slices.IndexFunc(c.need.Loans, (*Loan).available)
		if i < 0 || c.phase == Waiting && !q.takeToken() {
			continue
		}
		loan := c.need.Loans[i]
		c.permit, c.borrowed = &Permit{q: q, loan: loan, class: c.need.Class}, true
		loan.lender.borrower = c.permit
		if c.phase == Waiting {
			c.moveTo(Preparing)
		} else {
			c.moveTo(Granted)
		}
		return true
	}
	return false
}

// reconsiderLoan comes when a claim that was lent a permit has prepared. If a permit is free
// that no other claim is preparing for, it takes that instead: on a permit of its own, the
// load can go on when its lender stops waiting.
func (c *Claim) reconsiderLoan() {
	q := c.q
	switch {
	case c.permit.withdrawn.Load(): // it goes on as a claim that has its turn and no more
		c.leavePhase()
		c.permit.release()
		c.permit, c.borrowed = nil, false
		c.enterPhase()
	case !q.closed && q.permitFree() && q.hasRoom(c.need.Class) && q.spare(Background) > 0:
		c.permit.release()
		c.permit = q.newPermit(c.need.Class)
	}
}

// End comes before the call returns to the loader, which may then query again. It withdraws
// the permit from any load that still has it, and gives that load a moment to return.
// It does nothing to a nil Loan.
func (l *Loan) End() { l.end(windDown) }

func (l *Loan) end(patience time.Duration) {
	if l == nil {
		return
	}
	borrower := l.recall()
	if borrower == nil {
		return
	}
	select {
	case <-borrower.onVacate:
	case <-time.After(patience):
		l.countIfRunning(borrower)
	}
}

// recall returns the borrower if its load is running.
func (l *Loan) recall() *Permit {
	q := l.lender.q
	q.mu.Lock()
	defer q.mu.Unlock()
	l.ended = true
	borrower := l.lender.borrower
	if borrower == nil || borrower.loan != l || l.lender.released { // a loader that has returned needs no place
		return nil
	}
	if borrower.withdraw(); borrower.cancel == nil { // its load has not started, and now never will
		borrower.release()
		q.dispatch()
		return nil
	}
	borrower.onVacate = make(chan struct{})
	return borrower
}

// countIfRunning gives the borrower a place of its own, even above the limit. Its load cannot
// be stopped, but others can be kept from starting.
func (l *Loan) countIfRunning(borrower *Permit) {
	q := l.lender.q
	q.mu.Lock()
	defer q.mu.Unlock()
	if !borrower.vacated && !l.lender.released {
		borrower.count()
		q.noteDemand()
	}
}

package origin

import (
	"testing"
	"testing/synctest"
)

func borrow(lender *Permit) (*Claim, *Loan) {
	loan := &Loan{lender: lender}
	return lender.q.Claim(Need{Class: Caller, Loans: []*Loan{loan}}, nil), loan
}

func wantRunning(t *testing.T, q *Queue, want int) {
	t.Helper()
	if u := q.Usage(); u.Running != want {
		t.Fatalf("got %+v, want %d running", u, want)
	}
}

func TestLoanThatEndsWhileItsBorrowerPreparesIsNotUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQueue(1)
		lender := granted(q, Caller)
		c, loan := borrow(lender)
		loan.End()
		c.Ready()
		wantPhases(t, "R", c)
		lender.Release()
		wantPhases(t, "G", c)
		wantRunning(t, q, 1)
	})
}

func TestLenderLeavesAtMostOneBorrowerRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQueue(1)
		lender := granted(q, Caller)
		first, loan := borrow(lender)
		first.Ready()
		ctx := contextOf(t, first.Permit())
		if loan.End(); !isWithdrawn(ctx) {
			t.Error("the borrower was not cancelled")
		}
		wantRunning(t, q, 2)
		second, _ := borrow(lender)
		wantPhases(t, "W", second)
		first.Permit().Release()
		wantPhases(t, "P", second)
		wantRunning(t, q, 1)
	})
}

func TestBorrowerKeepsThePlaceOfALenderThatHasReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQueue(1)
		lender := granted(q, Caller)
		c, loan := borrow(lender)
		c.Ready()
		ctx := contextOf(t, c.Permit())
		lender.Release()
		if loan.End(); ctx.Err() != nil {
			t.Error("a load was cancelled that has a place to itself")
		}
		wantRunning(t, q, 1)
		c.Permit().Release()
		wantRunning(t, q, 0)
	})
}

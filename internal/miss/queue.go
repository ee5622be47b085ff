package miss

// This file has the steps that lead to a permit: Queued, Leasing and AwaitingPermit.

import (
	"errors"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
	"github.com/levee/levee/internal/origin"
	"github.com/levee/levee/internal/pipe"
)

// awaitTurn is the step of Queued. The batch waits at the priority of the most urgent
// party that wants any of its keys.
func (b *batch[K, V]) awaitTurn() {
	if b.claim == nil && !b.enterQueue() {
		return
	}
	var locksOverdue <-chan time.Time
	if len(b.unlocks) > 0 && !b.yieldedLocks {
		locksOverdue = time.After(maxLockedWait)
	}
	for {
		switch phase, err := b.claim.Status(); {
		case phase == origin.Preparing:
			b.each(queued, func(a *attempt[K, V]) { a.on(turnCame) })
			return
		case errors.Is(err, origin.ErrWaited):
			b.leaveOrigin()
			b.each(queued, func(a *attempt[K, V]) {
				a.shed = err
				a.on(waitedTooLong)
			})
			return
		case err != nil:
			b.each(queued, func(a *attempt[K, V]) { a.fail(err) })
			return
		}

		b.allowLastResort(queued)
		select {
		case <-b.wake:
		case <-locksOverdue:
			b.yieldedLocks = true
			b.unlock()
		case <-b.ctx.Done():
			b.failAsClosed(queued)
		}
		if b.dropAbandoned(); !b.updateNeed(queued) {
			return
		}
		b.claim.Update(b.need)
	}
}

// enterQueue reports false if none of the attempts is left to queue for.
func (b *batch[K, V]) enterQueue() bool {
	now := clock.Now()
	b.each(queued, func(a *attempt[K, V]) {
		// A key in back-off is not loaded while its callers can take the copy instead.
		if err := b.cfg.Policy.Failures.InBackoff(a.flight.Key, now); err != nil && b.hasLastResort(a) && !a.flight.Poll(b.wake).Choosy {
			a.fail(err)
		}
	})
	if b.dropAbandoned(); !b.updateNeed(queued) {
		return false
	}
	var ids []string // a batch's are not worth an allocation, as Run checks them too
	if len(b.attempts) == 1 {
		ids = []string{b.attempts[0].record.ID()}
	}
	if err := b.cfg.Origin.Admit(b.need, &b.source, ids); err != nil {
		b.each(queued, func(a *attempt[K, V]) { a.fail(err) })
		return false
	}
	// Until a lease has been timed, only the first read can tell the queue that Redis is slow.
	if a := b.attempts[0]; a.readTime > 0 {
		b.cfg.Origin.Queue().NoteLeaseTime(a.readTime)
		a.readTime = 0
	}
	b.claim = b.newClaim()
	return true
}

func (b *batch[K, V]) dropAbandoned() {
	b.each(queued, func(a *attempt[K, V]) {
		a.flight.Poll(b.wake) // first, so that a caller who leaves after the check wakes the batch
		if a.flight.EndIfAbandoned() {
			a.on(abandoned)
		}
	})
}

// updateNeed sums up who waits for the attempts in the state s, and reports whether there are any.
func (b *batch[K, V]) updateNeed(s state) (found bool) {
	b.need = origin.Need{}
	b.each(s, func(a *attempt[K, V]) {
		if need := a.flight.Poll(b.wake).Need; found {
			b.need.Add(need)
		} else {
			b.need, found = need, true
		}
	})
	return found
}

// allowLastResort comes before each wait for the origin: nobody who may have a stale
// copy waits in its queue.
func (b *batch[K, V]) allowLastResort(s state) {
	b.each(s, func(a *attempt[K, V]) { a.flight.AllowStale(b.cfg.Policy.LastResortUntil) })
}

func (b *batch[K, V]) hasLastResort(a *attempt[K, V]) bool {
	e := a.flight.Copy().Entry
	return e != nil && clock.Now() < b.cfg.Policy.LastResortUntil(a.flight.Key, e)
}

// takeLeases is the step of Leasing.
func (b *batch[K, V]) takeLeases() {
	switch hasTurn := b.lock(); {
	case b.closed():
		b.failAsClosed(leasing)
		return
	case !hasTurn:
		b.each(leasing, func(a *attempt[K, V]) { a.on(turnLost) })
		return
	}
	b.askForLeases(leasing, func(a *attempt[K, V]) *pipe.Call {
		if !a.flight.ReserveLoadSlot() {
			b.beginWait(a, slotsTaken, 0)
			return nil
		}
		if a.forgoesLease() {
			a.record.ForgoLease()
			return nil
		}
		return b.cfg.Remote.Acquire(&a.record)
	})

	willLoad := false
	b.each(leasing, func(a *attempt[K, V]) {
		b.afterLease(a)
		willLoad = willLoad || a.state == awaitingPermit
	})
	if !willLoad {
		b.leaveOrigin()
	}
}

// askForLeases is callEach, and tells the queue how far ahead of their permits loads must prepare.
func (b *batch[K, V]) askForLeases(s state, build func(*attempt[K, V]) *pipe.Call) {
	began := clock.Now()
	if b.callEach(s, build); b.cfg.Remote.Exists() {
		b.cfg.Origin.Queue().NoteLeaseTime(clock.Now().Sub(began))
	}
}

func (b *batch[K, V]) afterLease(a *attempt[K, V]) {
	switch found := b.cfg.Remote.LeaseResult(&a.record); {
	case !found.Answered:
		a.on(redisFailed)
	case a.record.Leased():
		a.on(leaseWon)
	case b.endIfFilled(a, found):
		a.on(answered)
	case found.PeerLeaseEnd != 0:
		a.flight.ReleaseLoadSlot()
		b.beginWait(a, leaseHeld, found.PeerLeaseEnd)
	default:
		a.flight.ReleaseLoadSlot()
		a.on(valueUnusable)
	}
}

// awaitPermit is the step of AwaitingPermit. The wait is short unless loads have
// suddenly become slower than the queue planned for.
func (b *batch[K, V]) awaitPermit() {
	hold := b.claim.Ready()
	var overdue <-chan time.Time
	for {
		phase, err := b.claim.Status()
		if b.closed() {
			err = errs.ErrClosed
		}
		switch {
		case err != nil:
			b.each(awaitingPermit, func(a *attempt[K, V]) {
				a.outcome = &outcome[V]{err: err}
				a.on(permitRefused)
			})
			return
		case phase == origin.Granted:
			b.each(awaitingPermit, func(a *attempt[K, V]) { a.on(permitGranted) })
			return
		case overdue == nil:
			overdue = time.After(hold)
		}

		b.allowLastResort(awaitingPermit)
		b.updateNeed(awaitingPermit)
		b.claim.Update(b.need)
		select {
		case <-b.wake:
		case <-b.ctx.Done():
		case <-overdue:
			if b.claim.Requeue() {
				b.giveBackLeases(awaitingPermit, noPermitInTime)
				b.unlock()
				return
			}
		}
	}
}

// giveBackLeases lets a process that has a permit free load the keys of the attempts in the state s.
func (b *batch[K, V]) giveBackLeases(s state, why event) {
	b.callEach(s, func(a *attempt[K, V]) *pipe.Call { return b.cfg.Remote.Release(&a.record, false) })
	b.each(s, func(a *attempt[K, V]) {
		a.flight.ReleaseLoadSlot()
		a.on(why)
	})
}

// leaveOrigin gives back whatever the batch still has from its way to a load.
func (b *batch[K, V]) leaveOrigin() {
	if b.claim != nil {
		b.claim.Cancel()
		b.claim = nil
	}
	b.unlock()
}

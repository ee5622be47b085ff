package miss

// This file has the step of AwaitingPeer and AwaitingSlot. An attempt holds no permit,
// lease or lock in either.

import (
	"errors"
	"time"

	"github.com/levee/levee/internal/backoff"
	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
)

// A message ends most waits. Polling is for one that is lost, and is quicker while
// none can be heard.
var (
	polls         = backoff.Doubling{First: 250 * time.Millisecond, Max: time.Second}
	pollsUnlinked = backoff.Doubling{First: 20 * time.Millisecond, Max: time.Second}
)

var (
	errPeerTooSlow = errs.Overloaded(errors.New("waited too long for another load of the key"))

	// One failure elsewhere may be that process's own trouble, so a waiter tries for
	// the lease. After two it gives up, or the fleet would fail one process at a time.
	errFailedElsewhere = errors.New("levee: the key's load has failed twice in other processes")
)

// beginWait takes the event leaseHeld or slotsTaken.
func (r *Resolver[K, V]) beginWait(a *attempt[K, V], why event, leaseEnd clock.Instant) {
	if a.wait == nil {
		a.wait = new(peerWait)
		r.Count.LeaseWaits.Add(1)
	}
	// The first read is a plain command, and only a script can ask for an announcement.
	a.wait.leaseEnd, a.wait.signedUp = leaseEnd, a.state != reading
	a.flight.AllowStale(r.cfg.Policy.RevalidateUntil)
	a.on(why)
}

// awaitOthers returns when any of the attempts has a reason to go on.
func (b *batch[K, V]) awaitOthers() {
	waiting := b.attempts[0].state
	b.scheduleWaits()
	for {
		now, next, moved := clock.Now(), clock.Never, false
		for _, a := range b.attempts {
			next = min(next, b.pollWaiter(a, now))
			moved = moved || a.state != waiting
		}
		if moved {
			return
		}
		select {
		case <-b.wake:
		case <-time.After(max(next.Sub(clock.Now()), time.Millisecond)):
		case <-b.ctx.Done():
			b.failAsClosed(waiting)
			return
		}
	}
}

// scheduleWaits sets the deadlines that are not set yet. It gives the attempts the
// same ones, so that those which wait together also poll together.
func (b *batch[K, V]) scheduleWaits() {
	now, pauses := clock.Now(), polls
	if !b.cfg.Remote.Linked() {
		pauses = pollsUnlinked
	}
	for _, a := range b.attempts {
		w := a.wait
		if w.giveUpAt == 0 {
			w.giveUpAt = b.giveUpAt(now)
		}
		if w.pollAt == 0 {
			w.pollPause = pauses.After(w.pollPause)
			w.pollAt = now.Add(w.pollPause)
		}
	}
}

func (b *batch[K, V]) giveUpAt(now clock.Instant) clock.Instant {
	return now.Add(b.cfg.Origin.LongestLoad()).Add(b.cfg.Remote.LeaseTTL())
}

// pollWaiter moves a waiting attempt on if it should, or else returns when to look at it again.
func (b *batch[K, V]) pollWaiter(a *attempt[K, V], now clock.Instant) (next clock.Instant) {
	w, status := a.wait, a.flight.Poll(b.wake)
	if status.PeerFailures > 0 {
		a.flight.AllowStale(b.cfg.Policy.LastResortUntil)
	}
	if status.PeersWithheld > w.withheld && !a.forgoesLease() { // the next load gets as long as the first
		w.withheld, w.giveUpAt = status.PeersWithheld, b.giveUpAt(now)
	}
	switch {
	case a.flight.EndIfAbandoned():
		a.on(abandoned)
	case status.PeerFailures > 1:
		a.fail(errFailedElsewhere)
	case now >= w.giveUpAt:
		a.fail(errPeerTooSlow)
	case status.Signalled, a.state == awaitingSlot && status.SlotFree:
		a.on(recheckDue)
	case a.state == awaitingSlot:
		return w.giveUpAt
	case now >= w.pollAt:
		w.pollAt = 0
		a.on(recheckDue)
	case !w.signedUp, now >= w.leaseEnd:
		a.on(recheckDue)
	}
	return min(w.giveUpAt, w.pollAt, w.leaseEnd.Add(time.Millisecond))
}

package miss

// This file has the step of LeasingFirst, a shortcut for a cache that is cold.
//
// A miss asks Redis twice before it loads: for the record, and then for the lease. While
// key after key turns out to have no record, as after a start or under a flood of absent
// keys, the first question is a waste. Then an attempt asks for the lease at once, on the
// condition that there is no record. A hit must not take this way, which would cost it a
// script and a round trip more, so the first record that is found ends the streak.

import "github.com/levee/levee/internal/pipe"

// coldAfter is how many keys in a row must have had no record.
const coldAfter = 64

// noteRecord takes what each first call to Redis has found.
func (r *Resolver[K, V]) noteRecord(mayExist bool) {
	// It writes only on a change, as every core reads the streak.
	switch streak := r.coldStreak.Load(); {
	case mayExist && streak > 0:
		r.coldStreak.Store(0)
	case !mayExist && streak < coldAfter:
		r.coldStreak.Add(1)
	}
}

// expectsNoRecord is false with a Locker, whose lock must come before the lease.
func (r *Resolver[K, V]) expectsNoRecord(a *attempt[K, V]) bool {
	return r.coldStreak.Load() >= coldAfter && r.cfg.Lock == nil && a.flight.Copy().Entry == nil
}

// leaseFirst is for a batch of one attempt.
func (b *batch[K, V]) leaseFirst() {
	a := b.attempts[0]
	if b.updateNeed(leasingFirst); b.cfg.Origin.Healthy(&b.source, []string{a.record.ID()}) {
		b.claim = b.cfg.Origin.Queue().ClaimIfFree(b.need, b.wake)
	}
	if b.claim != nil && a.flight.ReserveLoadSlot() {
		b.askForLeases(leasingFirst, func(a *attempt[K, V]) *pipe.Call { return b.cfg.Remote.AcquireIfNew(&a.record) })
		b.cfg.Remote.LeaseResult(&a.record)
		if b.noteRecord(!a.record.Leased()); a.record.Leased() {
			a.on(leaseWon)
			return
		}
		a.flight.ReleaseLoadSlot()
	}
	b.leaveOrigin()
	a.on(mustRead)
}

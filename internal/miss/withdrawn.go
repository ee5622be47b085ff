package miss

// This file has what follows a load whose permit was withdrawn, by the fleet or by the load
// that had lent it. That says nothing of the key, so its readers are not told: the attempt
// goes back to the queue.

import (
	"slices"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/origin"
)

// A load that takes longer than any permit lasts must not be started for ever.
const (
	// freshWaits is how many withdrawals are each followed by a whole MaxWait. All later
	// waits, and the loads between them, share the last of those.
	freshWaits = 2
	// maxWithdrawals ends the attempts that MaxWait does not, such as refreshes.
	maxWithdrawals = 32
)

// withdrawals is one attempt's history of lost permits.
type withdrawals struct {
	waitBegan clock.Instant
	count     int32
	pending   bool // it has not queued since the last
}

// note reports whether the attempt may load again.
func (w *withdrawals) note() bool {
	if w.count++; w.count <= freshWaits {
		w.waitBegan = clock.Now()
	}
	w.pending = true
	return w.count < maxWithdrawals
}

// requeueWithdrawn sends back the attempts that are still in Loading. If others have a row,
// the batch keeps its locks until it has stored those.
func (b *batch[K, V]) requeueWithdrawn() {
	b.giveBackLeases(loading, permitWithdrawn)
	if !slices.ContainsFunc(b.attempts, func(a *attempt[K, V]) bool { return a.state == filling }) {
		b.unlock()
	}
}

// newClaim asks for a permit. Batches split but never merge, so their attempts have one history.
func (b *batch[K, V]) newClaim() *origin.Claim {
	queue, history := b.cfg.Origin.Queue(), b.attempts[0].withdrawn
	if !history.pending {
		return queue.Claim(b.need, b.wake)
	}
	for _, a := range b.attempts {
		a.withdrawn.pending = false
	}
	return queue.ClaimAgain(b.need, b.wake, history.waitBegan)
}

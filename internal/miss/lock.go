package miss

import (
	"cmp"
	"slices"
	"time"

	"github.com/levee/levee/internal/guard"
)

// lockPatience is how long a batch keeps its turn while it waits for the Locker. After
// that it is probably waiting for another process's load, and lets later batches pass.
const lockPatience = 10 * time.Millisecond

// maxLockedWait is how long a batch keeps its locks while it waits for another turn.
// After that, a process that has a permit free should get them.
//
// A batch gives them back for this reason only once. Otherwise one whose locks take longer
// than lockPatience would lose each turn, behind loads that last longer than this.
const maxLockedWait = 250 * time.Millisecond

// lock takes the Locker's locks, and reports whether the batch has a turn afterwards.
func (b *batch[K, V]) lock() (hasTurn bool) {
	if b.cfg.Lock == nil || b.locked {
		return true
	}
	claim, steppedAside := b.claim, make(chan struct{})
	patience := time.AfterFunc(lockPatience, func() {
		claim.StepAside()
		close(steppedAside)
	})
	b.lockEach()
	if b.locked = true; !patience.Stop() {
		<-steppedAside
	}
	return claim.StepBack()
}

// lockEach takes the lock of each key, in one order for every process.
func (b *batch[K, V]) lockEach() {
	ctx, cancel := b.cfg.Origin.WithTimeout(b.ctx)
	defer cancel()
	slices.SortFunc(b.attempts, func(x, y *attempt[K, V]) int { return cmp.Compare(x.record.ID(), y.record.ID()) })
	for _, a := range b.attempts {
		unlock, err := guard.Call("the Locker", func() (func(), error) { return b.cfg.Lock(ctx, a.record.ID()) })
		if err != nil {
			if !b.closed() {
				b.logLocker.Do(func() { b.cfg.Log.Warn("levee: loading without the Locker's lock", "error", err) })
			}
			return
		}
		b.unlocks = append(b.unlocks, unlock)
	}
}

func (b *batch[K, V]) unlock() {
	unlocks := b.unlocks
	b.unlocks, b.locked = nil, false
	for _, unlock := range unlocks {
		if err := guard.Do("the Locker's unlock", func() error { unlock(); return nil }); err != nil {
			b.logLocker.Do(func() { b.cfg.Log.Warn("levee: a lock may not have been released", "error", err) })
		}
	}
}

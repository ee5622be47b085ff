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

// lock takes the Locker's lock of each key, in one order for every process.
func (b *batch[K, V]) lock() {
	if b.cfg.Lock == nil {
		return
	}
	defer time.AfterFunc(lockPatience, b.claim.StepAside).Stop()
	ctx, cancel := b.cfg.Origin.WithTimeout(b.ctx)
	defer cancel()
	slices.SortFunc(b.attempts, func(x, y *attempt[K, V]) int { return cmp.Compare(x.record.ID(), y.record.ID()) })
	for _, a := range b.attempts {
		unlock, err := guard.Call("the Locker", func() (func(), error) { return b.cfg.Lock(ctx, a.record.ID()) })
		if err != nil {
			b.logLocker.Do(func() { b.cfg.Log.Warn("levee: loading without the Locker's lock", "error", err) })
			return
		}
		b.unlocks = append(b.unlocks, unlock)
	}
}

func (b *batch[K, V]) unlock() {
	unlocks := b.unlocks
	b.unlocks = nil
	for _, unlock := range unlocks {
		if err := guard.Do("the Locker's unlock", func() error { unlock(); return nil }); err != nil {
			b.logLocker.Do(func() { b.cfg.Log.Warn("levee: a lock may not have been released", "error", err) })
		}
	}
}

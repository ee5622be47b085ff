package checker

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee"
)

// repairTime is how long levee may take to make up for a message that was lost on a
// live link. It reads the journal in each heartbeat, and this allows for two.
const repairTime = 2 * time.Second

// barrier waits until the fleet has shown that it is in step, and records that.
// No fault is injected meanwhile. A slow machine only makes it take longer.
func (r *run) barrier() barrier {
	b := r.awaitBarrier(false)
	outages := r.outages()
	b.quiet = !r.disturbed && outages == r.lastOutages && maps.Equal(b.relinks, r.lastRelinks)
	r.disturbed, r.mayHaveGaps, r.lastOutages, r.lastRelinks = false, false, outages, b.relinks
	r.history.barriers = append(r.history.barriers, b)
	return b
}

// deafBarrier is a barrier for a fleet that hears no messages. It has no markers, and
// rests on repairTime alone.
func (r *run) deafBarrier() { r.history.barriers = append(r.history.barriers, r.awaitBarrier(true)) }

func (r *run) awaitBarrier(deaf bool) (b barrier) {
	r.await("promises 4 and 6: every process to relink, send its deferred writes and hear a marker", func() (ok bool) {
		b, ok = r.tryBarrier(deaf)
		return ok
	})
	return b
}

func (r *run) outages() (n uint64) {
	for _, p := range r.fleet {
		n += p.store.Stats().Outages
	}
	return n
}

// runningFor is how long the test has been able to run since start.
func (r *run) runningFor(start instant) time.Duration {
	time.Sleep(stallTick) // so that a stall which has just ended is on record
	r.mu.Lock()
	defer r.mu.Unlock()
	s := span{start, r.now()}
	return s.end - s.start - r.history.stalled(s)
}

// tryBarrier has three steps, over links that stay unbroken:
//
//  1. Each process hears a marker. So it is linked to the present server, and has
//     queued again whatever a restart has undone. The last barrier has shown as
//     much, unless something has happened since.
//  2. Each is seen with nothing deferred. So Redis has announced every earlier write.
//  3. Each hears a marker. Messages keep their order, so it has heard those too,
//     or else they came before its link did.
//
// After a lost message, a marker can be heard before the gap is closed. On a Cluster any
// trouble can cause that, or send writes to a spare journal that keeps no order with the
// marker's. In those cases repairTime passes before the third step.
func (r *run) tryBarrier(deaf bool) (b barrier, ok bool) {
	ctx, cancel := context.WithTimeout(context.Background(), patience/10)
	defer cancel()
	b.start, b.relinks = r.now(), map[int]uint64{}
	for _, p := range r.fleet {
		if p.markers.WaitSynced(ctx) != nil {
			return b, false
		}
		b.relinks[p.id] = p.store.Stats().Relinks
	}
	unbroken := func(p *process) bool { return p.store.Stats().Relinks == b.relinks[p.id] }
	each := func(done func(*process) bool) bool {
		var waits sync.WaitGroup
		var failed atomic.Bool
		for _, p := range r.fleet {
			waits.Go(func() {
				for !done(p) && !failed.Load() {
					if !unbroken(p) || !sleep(ctx, ms) {
						failed.Store(true)
					}
				}
			})
		}
		waits.Wait()
		return !failed.Load()
	}
	// A marker is a new key, of which each process holds a copy that only a message should take away.
	hear := func() bool {
		if deaf {
			return true
		}
		marker := r.marked.Load() + 1
		_, _ = r.announcer.Get(ctx, marker) // only spares the others a contest for the lease
		held := each(func(p *process) bool {
			result, err := p.markers.Lookup(ctx, marker)
			return err == nil && result.Source == levee.FromLocal && !result.Stale
		})
		r.marked.Store(marker)
		return held && r.announcer.Invalidate(ctx, marker) == nil && each(func(p *process) bool {
			marked, err := p.markers.Get(ctx, marker)
			return err == nil && marked
		})
	}

	outages := r.outages()
	changed := r.disturbed || !maps.Equal(b.relinks, r.lastRelinks)
	if changed {
		for range 2 { // a relink that was under way can take a copy away too, but only one
			if !hear() {
				return b, false
			}
		}
	}
	if !each(func(p *process) bool { return p.store.Stats().PendingWrites == 0 }) {
		return b, false
	}
	if r.mayHaveGaps || r.sharded() && (changed || outages != r.lastOutages) {
		for start := r.now(); r.runningFor(start) < repairTime; {
			if r.outages() != outages || !each(unbroken) {
				return b, false
			}
		}
	}
	ok = hear() && each(func(p *process) bool { return p.markers.WaitSynced(ctx) == nil && unbroken(p) }) &&
		(!r.sharded() || r.outages() == outages)
	b.end = r.now()
	return b, ok
}

const stallTick = 10 * ms

// watchForStalls records the times at which a sleeper woke much too late, until ctx ends.
func (r *run) watchForStalls(ctx context.Context) {
	const late = 100 * ms
	for last := r.now(); sleep(ctx, stallTick); {
		now := r.now()
		if now-last > late {
			r.mu.Lock()
			r.history.stalls = append(r.history.stalls, span{last, now})
			r.mu.Unlock()
		}
		last = now
	}
}

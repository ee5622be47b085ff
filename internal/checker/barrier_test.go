package checker

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee"
)

// barrier waits until the fleet has shown that it is in step, and records that.
// No fault is injected meanwhile. A slow machine only makes it take longer.
func (r *run) barrier() barrier {
	var b barrier
	r.await("promises 4 and 6: every process to relink, send its deferred writes and hear a marker", func() bool {
		var ok bool
		b, ok = r.tryBarrier()
		return ok
	})
	var outages uint64
	for _, p := range r.fleet {
		outages += p.store.Stats().Outages
	}
	b.quiet = !r.disturbed && outages == r.lastOutages && maps.Equal(b.relinks, r.lastRelinks)
	r.disturbed, r.lastOutages, r.lastRelinks = false, outages, b.relinks
	r.history.barriers = append(r.history.barriers, b)
	return b
}

// tryBarrier has three steps, over links that stay unbroken:
//
//  1. Each process hears a marker. So it is linked to the present server, and has
//     queued again whatever a restart has undone. The last barrier has shown as
//     much, unless something has happened since.
//  2. Each is seen with nothing deferred. So Redis has announced every earlier write.
//  3. Each hears a marker. Messages keep their order, so it has heard those too,
//     or else they came before its link did.
func (r *run) tryBarrier() (b barrier, ok bool) {
	ctx, cancel := context.WithTimeout(context.Background(), patience/10)
	defer cancel()
	b.start, b.relinks = r.now(), map[int]uint64{}
	for _, p := range r.fleet {
		if p.markers.WaitSynced(ctx) != nil {
			return b, false
		}
		b.relinks[p.id] = p.store.Stats().Relinks
	}
	each := func(done func(*process) bool) bool {
		var waits sync.WaitGroup
		var failed atomic.Bool
		for _, p := range r.fleet {
			waits.Go(func() {
				for !done(p) && !failed.Load() {
					if p.store.Stats().Relinks != b.relinks[p.id] || !sleep(ctx, ms) {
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

	if r.disturbed || !maps.Equal(b.relinks, r.lastRelinks) {
		for range 2 { // a relink that was under way can take a copy away too, but only one
			if !hear() {
				return b, false
			}
		}
	}
	ok = each(func(p *process) bool { return p.store.Stats().PendingWrites == 0 }) && hear() &&
		each(func(p *process) bool {
			return p.markers.WaitSynced(ctx) == nil && p.store.Stats().Relinks == b.relinks[p.id]
		})
	b.end = r.now()
	return b, ok
}

// watchForStalls records the times at which a sleeper woke much too late, until ctx ends.
func (r *run) watchForStalls(ctx context.Context) {
	const tick, late = 10 * time.Millisecond, 100 * time.Millisecond
	for last := r.now(); sleep(ctx, tick); {
		now := r.now()
		if now-last > late {
			r.mu.Lock()
			r.history.stalls = append(r.history.stalls, span{last, now})
			r.mu.Unlock()
		}
		last = now
	}
}

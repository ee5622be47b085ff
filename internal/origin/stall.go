package origin

// This file has how to tell that loaders which ignore their context hold every permit.
// No load can start then, so none can fail, and the breaker would hear nothing.

import (
	"time"

	"github.com/levee/levee/internal/clock"
)

// markOverdue notes that the permit's load still runs after its context has ended.
func (p *Permit) markOverdue() {
	p.q.mu.Lock()
	defer p.q.mu.Unlock()
	if !p.released {
		p.overdue = true
		p.q.overdue.Add(1)
	}
}

// stalled reports whether a load is overdue, and no permit is free or has gone out for the given time.
func (q *Queue) stalled(lasting time.Duration) bool {
	if q.overdue.Load() == 0 {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return !q.permitFree() && clock.Now() >= q.lookahead.lastGrant.Add(lasting)
}

// stalled allows BreakFor beyond the Timeout, for loaders that are only slow to give up.
func (o *Origin) stalled() bool {
	return o.queue.stalled(clock.Instant(0).Add(o.cfg.Timeout).Add(o.cfg.BreakFor).Sub(0))
}

// noteStall opens the breaker for every source while the origin is stalled.
func (b *breaker) noteStall(stalled bool) {
	if stalled = stalled && b.enabled(); stalled == b.stalled {
		return
	}
	if b.stalled = stalled; stalled {
		b.openings++
	}
	b.onChange(stalled, "every load")
}

// stallRefuses lets one load into the queue every openFor. Its claim shows a fleet that
// this process could use another permit, which would end the stall.
func (b *breaker) stallRefuses() bool {
	if !b.stalled {
		return false
	}
	now := clock.Now()
	if now < b.nextWaiterAt {
		return true
	}
	b.nextWaiterAt = now.Add(b.openFor)
	return false
}

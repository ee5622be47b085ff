package compat

import (
	"fmt"
	"testing"
	"time"
)

const budget = 6

// A share is a process's view of the budget.
type share struct{ processes, limit, running int }

func (p *process) awaitShare(want share) {
	p.t.Helper()
	await(p.t, "the "+p.name+" process's share", func() share {
		s := p.stats().Origin
		return share{s.Processes, s.Limit, s.Running}
	}, want)
}

func sharesTheOthersBudget(t *testing.T, a, b build) {
	f := newFleet(t)
	flag := fmt.Sprint("-budget=", budget)
	firstKeys, secondKeys := f.db.insert("first", 4*budget), f.db.insert("second", 4*budget)

	// Alone, the first process takes the whole budget.
	first := f.start(a, flag)
	releaseEarly := f.db.hold()
	firstReads := first.lookup(firstKeys...)
	first.awaitShare(share{processes: 1, limit: budget, running: budget})
	await(t, "running loads", f.db.running, budget)

	// The second gets nothing while those loads run.
	second := f.start(b, flag)
	first.awaitShare(share{processes: 2, limit: budget / 2, running: budget})
	second.awaitShare(share{processes: 2})
	secondReads := second.lookup(secondKeys...)
	await(t, "the second process to queue a load", func() bool { return second.stats().Origin.Queued > 0 }, true)

	// When they end, each process runs half of the budget.
	releaseLate := f.db.hold()
	releaseEarly()
	for _, p := range []*process{first, second} {
		p.awaitShare(share{processes: 2, limit: budget / 2, running: budget / 2})
	}
	await(t, "running loads", f.db.running, budget)

	releaseLate()
	f.expectRows(firstReads)
	f.expectRows(secondReads)
	equal(t, "the most loads at once", f.db.count().peak, budget)

	// A process that leaves hands its share to the other.
	first.stop()
	second.awaitShare(share{processes: 1, limit: budget})
}

// keepsTheBudgetThroughADeploy replaces three busy processes of one build with the other's,
// one at a time, and loses the ledger half way. In one order it is a rollback.
func keepsTheBudgetThroughADeploy(t *testing.T, a, b build) {
	f := newFleet(t)
	f.db.loadTime.Store(int64(40 * time.Millisecond))
	var running []*process
	var rounds int
	// work has each process load more keys than it has permits, all at the same time.
	work := func() {
		var reads []*read
		for _, p := range running {
			rounds++
			reads = append(reads, p.lookup(f.db.insert(fmt.Sprint(rounds), 5*budget)...))
		}
		for _, r := range reads {
			f.expectRows(r)
		}
	}
	add := func(b build) {
		running = append(running, f.start(b, fmt.Sprint("-budget=", budget)))
		work()
	}

	for range 3 {
		add(a)
	}
	for i := range 3 {
		add(b)
		running[0].stop()
		running = running[1:]
		for _, p := range running {
			p.awaitShare(share{processes: 3, limit: budget / 3})
		}
		if i == 1 {
			f.redis.Restart()
		}
		work()
	}
	equal(t, "the most loads at once", f.db.count().peak, budget)
}

package levee

import (
	"errors"
	"slices"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/record"
)

// A message ends most waits. Polling is for one that is lost, and is quicker
// while none can be heard.
const (
	firstPoll         = 250 * time.Millisecond
	firstPollUnlinked = 20 * time.Millisecond
	lastPoll          = time.Second
)

var (
	errStoodByTooLong = errors.New("waited too long for another load of the key")

	// One failure elsewhere may be that process's own trouble, so a waiter tries for
	// the lease. After two it gives up, or the fleet would fail one process at a time.
	errFailedElsewhere = errors.New("levee: the key's load has failed twice in other processes")
)

// standBy waits, with no permit, while other flights load the jobs' keys.
func (c *Cache[K, V]) standBy(from caller, jobs []*job[K, V]) {
	limit := clock.Now().Add(c.origin.cfg.Timeout).Add(c.origin.cfg.MaxWait)
	pause := firstPoll
	if s := c.cfg.Store; s != nil {
		if limit = limit.Add(s.cfg.LeaseTTL); !s.link.Linked() {
			pause = firstPollUnlinked
		}
	}
	for _, j := range jobs {
		if j.giveUp == 0 {
			j.giveUp = limit
			c.count.leaseWaits.Add(1)
		}
		j.Offer(c.revalidateUntil)
	}

	wake := make(chan struct{}, 1)
	for poll := clock.Now().Add(pause); ; {
		now := clock.Now()
		polling := now >= poll
		if polling {
			pause = min(2*pause, lastPoll)
			poll = now.Add(pause)
		}
		if jobs = c.review(from, jobs, wake, polling); len(jobs) == 0 {
			return
		}
		next := poll
		for _, j := range jobs {
			if next = min(next, j.giveUp); j.leaseEnd != 0 {
				next = min(next, j.leaseEnd.Add(time.Millisecond))
			}
		}
		select {
		case <-wake:
		case <-time.After(max(next.Sub(clock.Now()), time.Millisecond)):
		case <-c.ctx.Done():
			failAll(jobs, ErrClosed)
			return
		}
	}
}

// review looks again at each job that has a reason to, sends on those that are now
// free, and returns those that are still blocked.
func (c *Cache[K, V]) review(from caller, jobs []*job[K, V], wake chan struct{}, polling bool) (blocked []*job[K, V]) {
	now := clock.Now()
	var curious []*job[K, V]
	for _, j := range jobs {
		status := j.Poll(wake)
		if status.Abandoned {
			continue
		}
		if status.Failures > 0 {
			j.Offer(c.lastResortUntil)
		}
		switch {
		case status.Failures > 1:
			j.fail(errFailedElsewhere)
		case now >= j.giveUp:
			j.fail(overloaded(errStoodByTooLong))
		case !status.MayCommit && !status.Signalled:
			j.leaseEnd = 0
			blocked = append(blocked, j)
		case polling || status.Signalled || !j.signedUp || now >= j.leaseEnd:
			curious = append(curious, j)
		default:
			blocked = append(blocked, j)
		}
	}

	var free []*job[K, V]
	for _, j := range c.lookAgain(curious) {
		switch status := j.Poll(wake); {
		case status.Abandoned:
		case j.blocked || !status.MayCommit:
			j.blocked = true
			blocked = append(blocked, j)
		default:
			free = append(free, j)
		}
	}
	c.dispatch(from, free)
	return blocked
}

// lookAgain asks Redis whether the jobs' keys have been filled, and returns the
// jobs that have not ended.
func (c *Cache[K, V]) lookAgain(jobs []*job[K, V]) []*job[K, V] {
	c.ask(jobs, func(j *job[K, V]) *pipe.Call { return c.records.Acquire(j.id, j.seen, j.lease) })
	return slices.DeleteFunc(jobs, func(j *job[K, V]) bool {
		_, e, _ := c.reply(j, record.Acquired) // without Redis the job is free to load
		j.signedUp = j.blocked
		return c.arrived(j, e)
	})
}

// arrived ends the job if e is a fresh value that another flight has filled.
func (c *Cache[K, V]) arrived(j *job[K, V], e *local.Entry[V]) (ended bool) {
	return e != nil && clock.Now() < e.Fresh && c.hit(j, e)
}

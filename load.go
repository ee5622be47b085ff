package levee

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/levee/levee/internal/budget"
	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/record"
	"github.com/levee/levee/internal/wire"
)

// load takes one batch through the origin.
//
// The permit comes before the lease and the lock, so that neither waits in a queue
// while another process could have loaded its key.
func (c *Cache[K, V]) load(from caller, jobs []*job[K, V]) {
	if jobs = slices.DeleteFunc(jobs, c.rests); len(jobs) == 0 {
		return
	}
	permit, need, jobs := c.awaitPermit(from, jobs)
	if permit == nil {
		return
	}
	defer c.lock(jobs)()
	if jobs = c.takeLeases(from, jobs); len(jobs) == 0 {
		permit.Release()
		return
	}

	f := &frame{parent: from.parent, permit: permit, nested: len(need.Lenders) > 0, cache: c.count}
	keys := make([]K, len(jobs))
	for i, j := range jobs {
		keys[i], f.ids = j.Key, append(f.ids, j.id)
	}
	began := clock.Now()
	stopRenewing := c.renewLeases(jobs)
	values, err := c.callLoader(from, f, keys)
	stopRenewing()

	switch {
	case err == nil || isNotFound(err):
		c.fill(jobs, values, began)
	case c.closed():
		c.abandon(jobs, wire.Released, ErrClosed)
	case !f.ran:
		c.abandon(jobs, wire.Released, err)
	default:
		c.count.loadLog.failed(err)
		c.noteFailure(jobs, err)
		c.abandon(jobs, wire.Failed, err)
	}
	if f.ran && need.Class == budget.Background {
		c.count.backgroundLoads.Add(1)
	}
}

func (c *Cache[K, V]) callLoader(from caller, f *frame, keys []K) (map[K]V, error) {
	c.workers.Add(1)
	values, err := run(c.ctx, c.origin, f, func(ctx context.Context) (map[K]V, error) {
		defer c.workers.Done()
		defer c.count.loadLog.end(c.count.loadLog.begin())
		c.count.loads.Add(1)
		c.count.loadedKeys.Add(uint64(len(keys)))
		if c.cfg.LoadContext != nil {
			ctx = c.cfg.LoadContext(ctx, from.ctx)
		}
		if len(keys) > 1 || c.cfg.Load == nil {
			values, err := c.cfg.LoadMany(ctx, keys)
			if len(keys) > 1 && isNotFound(err) { // it does not say of which
				err = fmt.Errorf("levee: LoadMany must leave absent keys out, not fail with %q", err.Error())
			}
			return values, err
		}
		value, err := c.cfg.Load(ctx, keys[0])
		if err != nil {
			return nil, err
		}
		return map[K]V{keys[0]: value}, nil
	})
	if !f.ran {
		c.workers.Done()
	}
	return values, err
}

// awaitPermit queues for the jobs, at the priority of the most urgent party that
// waits for any of them. It returns those still wanted; without a permit, none is left.
func (c *Cache[K, V]) awaitPermit(from caller, jobs []*job[K, V]) (*budget.Permit, budget.Need, []*job[K, V]) {
	wake := make(chan struct{}, 1)
	need, jobs := wanted(jobs, wake)
	if len(jobs) == 0 {
		return nil, need, nil
	}
	claim, err := c.origin.claim(need)
	if err != nil {
		failAll(jobs, err)
		return nil, need, nil
	}

	for claim.Waiting() {
		for _, j := range jobs {
			j.Offer(c.lastResortUntil) // nobody who may have a stale copy waits in the queue
		}
		select {
		case <-claim.Done():
		case <-wake:
		case <-c.ctx.Done():
			failAll(jobs, ErrClosed)
			jobs = nil
		}
		if need, jobs = wanted(jobs, wake); len(jobs) == 0 {
			claim.Cancel()
			return nil, need, nil
		}
		claim.Update(need)
	}

	permit, err := c.origin.permit(claim)
	if errors.Is(err, budget.ErrWaited) {
		// In all that time another process may have loaded them, or begun to.
		var blocked []*job[K, V]
		for _, j := range c.lookAgain(jobs) {
			if j.blocked {
				blocked = append(blocked, j)
			} else {
				j.fail(err)
			}
		}
		c.dispatch(from, blocked)
	} else if err != nil {
		failAll(jobs, err)
	}
	return permit, need, jobs
}

// wanted drops the jobs that everyone has left, and sums up who waits for the rest.
func wanted[K comparable, V any](jobs []*job[K, V], wake chan struct{}) (need budget.Need, _ []*job[K, V]) {
	jobs = slices.DeleteFunc(jobs, func(j *job[K, V]) bool {
		status := j.Poll(wake)
		need.Class = max(need.Class, status.Need.Class)
		need.Lenders = append(need.Lenders, status.Need.Lenders...)
		return status.Abandoned
	})
	need.Lenders = slices.Compact(need.Lenders)
	return need, jobs
}

// takeLeases returns the jobs that are to load: those that won their lease, and
// those for which Redis cannot say. It ends or sends on the others.
func (c *Cache[K, V]) takeLeases(from caller, jobs []*job[K, V]) (loading []*job[K, V]) {
	var others []*job[K, V]
	jobs = slices.DeleteFunc(jobs, func(j *job[K, V]) bool {
		if j.blocked = !j.Commit(); j.blocked {
			others = append(others, j)
		}
		return j.blocked
	})
	c.send(jobs, func(j *job[K, V]) *pipe.Call {
		j.lease.Token = record.NewToken()
		return c.records.Acquire(j.id, j.seen, j.lease)
	})
	for _, j := range jobs {
		switch look, e, err := c.reply(j, record.Acquired); {
		case err != nil:
			j.lease = record.Lease{} // what it loads is never written to Redis
			loading = append(loading, j)
		case look.Won:
			j.lease.Anchor, j.lease.New, j.lagEnd = look.Anchor, look.New, look.LagEnd
			loading = append(loading, j)
		case !c.arrived(j, e):
			j.signedUp = j.blocked
			j.Uncommit()
			others = append(others, j)
		}
	}
	c.dispatch(from, others)
	return loading
}

// renewLeases keeps the jobs' leases until stop is called. A renewal that fails or
// comes late does no harm: it extends only a token that is still there.
func (c *Cache[K, V]) renewLeases(jobs []*job[K, V]) (stop func()) {
	if !slices.ContainsFunc(jobs, (*job[K, V]).leased) {
		return func() {}
	}
	every := c.cfg.Store.cfg.LeaseTTL / 3
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(every, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer == nil {
			return
		}
		var calls []*pipe.Call
		for _, j := range jobs {
			if j.leased() {
				calls = append(calls, c.records.Renew(j.id, j.lease))
			}
		}
		c.pipe.Send(calls...)
		timer.Reset(every)
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}

// lock takes the Locker's lock of each key, in one order for every process.
func (c *Cache[K, V]) lock(jobs []*job[K, V]) (unlock func()) {
	if c.cfg.Locker == nil {
		return func() {}
	}
	ctx, cancel := c.origin.withTimeout(c.ctx)
	defer cancel()
	slices.SortFunc(jobs, func(a, b *job[K, V]) int { return cmp.Compare(a.id, b.id) })
	var unlocks []func()
	for _, j := range jobs {
		unlock, err := safely("the Locker", func() (func(), error) {
			return c.cfg.Locker.Lock(ctx, wire.Escape(c.cfg.Name)+":"+j.id)
		})
		if err != nil {
			c.logLocker.Do(func() { c.cfg.Logger.Warn("levee: loading without the Locker's lock", "error", err) })
			break
		}
		unlocks = append(unlocks, unlock)
	}
	return func() {
		for _, unlock := range unlocks {
			_, _ = safely("the Locker", func() (struct{}, error) { unlock(); return struct{}{}, nil }) // the load is over
		}
	}
}

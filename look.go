package levee

import (
	"context"
	"errors"
	"slices"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/record"
)

// A job is a flight as the one goroutine that flies it sees it. Jobs move in
// groups between three steps, until they end:
//
//	launch   reads Redis                                  (look.go)
//	load     takes a permit and the lease, loads, fills   (load.go, fill.go)
//	standBy  waits while someone else loads the key       (standby.go)
type job[K comparable, V any] struct {
	*flight.Flight[K, V]
	id string

	call  *pipe.Call   // its latest call; nil if Redis could not be asked
	lease record.Lease // Token is empty unless it holds or is asking for one
	seen  string       // the header of a fill that it has found wanting

	blocked  bool          // another flight is loading the key
	signedUp bool          // and will announce the end of its lease
	leaseEnd clock.Instant // or else that lease runs out
	giveUp   clock.Instant // when it stops standing by; 0 until it first does
	lagEnd   clock.Instant
}

func (j *job[K, V]) leased() bool { return j.lease.Token != "" }

func (j *job[K, V]) fail(err error) { j.End(flight.Answer[V]{Err: err}, flight.Leave) }

// A caller is whoever started a group of jobs.
type caller struct {
	ctx    context.Context // only for LoadContext, and to wait for the first read
	parent *frame
	waits  bool
}

// launch reads the jobs' records, and sends on those that this does not answer.
//
// A caller who waits does this itself, so that a Redis hit needs no goroutine.
// If it has to leave, a goroutine takes over.
func (c *Cache[K, V]) launch(from caller, jobs []*job[K, V]) {
	if len(jobs) == 0 {
		return
	}
	if c.topic == nil {
		c.dispatch(from, slices.DeleteFunc(jobs, c.slideCopy))
		return
	}
	select {
	case <-c.topic.Ready():
	default:
		go func() {
			select {
			case <-c.topic.Ready():
				c.launch(from, jobs)
			case <-c.ctx.Done():
				failAll(jobs, ErrClosed)
			}
		}()
		return
	}

	c.ask(jobs, func(j *job[K, V]) *pipe.Call { return c.records.Read(j.id) })
	examine := func() { c.dispatch(from, slices.DeleteFunc(jobs, c.examine)) }
	if from.waits && answered(from.ctx, jobs) {
		examine()
	} else {
		go examine()
	}
}

// ask begins a look at each job's record, with the call that build returns.
func (c *Cache[K, V]) ask(jobs []*job[K, V], build func(*job[K, V]) *pipe.Call) {
	for _, j := range jobs {
		j.Look()
	}
	c.send(jobs, build)
}

// send makes a call for each job whose key may be read from Redis. It comes after
// Look or Commit: a write that the checks here miss will then fence the flight.
func (c *Cache[K, V]) send(jobs []*job[K, V], build func(*job[K, V]) *pipe.Call) {
	if c.topic == nil {
		return
	}
	calls := make([]*pipe.Call, 0, len(jobs))
	for _, j := range jobs {
		generation, ok := c.topic.Readable(j.id)
		if j.call, j.lease = nil, (record.Lease{Generation: generation}); ok {
			j.call = build(j)
			calls = append(calls, j.call)
		}
	}
	c.pipe.Send(calls...)
}

func answered[K comparable, V any](ctx context.Context, jobs []*job[K, V]) bool {
	return !slices.ContainsFunc(jobs, func(j *job[K, V]) bool { return j.call != nil && !j.call.Wait(ctx.Done()) })
}

func (c *Cache[K, V]) canAskRedis(id string) bool {
	_, ok := c.topic.Readable(id)
	return ok && c.pipe.Up(c.records.Key(id))
}

var errNoRedis = errors.New("redis was not asked")

// reply takes in the reply to j's call, and returns the entry that it holds, if any.
// An error means that Redis has told us nothing; a damaged record is only a miss.
func (c *Cache[K, V]) reply(j *job[K, V], parse func(*pipe.Call, int64) (record.Look, error)) (record.Look, *local.Entry[V], error) {
	j.blocked = false
	if j.call == nil {
		return record.Look{}, nil, errNoRedis
	}
	look, err := parse(j.call, j.lease.Generation)
	if err != nil && !errors.Is(err, record.ErrUnreadable) {
		return look, nil, err
	}
	var e *local.Entry[V]
	if look.Found {
		e, err = c.decode(j.Key, look.Value)
	}
	if err != nil {
		c.count.unreadable.Add(1)
		c.logUnreadable.Do(func() {
			c.cfg.Logger.Warn("levee: a record in Redis cannot be read and will be reloaded; if the value's type has changed, change Version", "error", err)
		})
	}
	if look.Header != "" {
		j.seen = look.Header
	}
	j.blocked, j.leaseEnd = look.Leased, look.LeaseEnd
	return look, e, nil
}

// examine acts on the first read of a record, and reports whether the job has ended.
func (c *Cache[K, V]) examine(j *job[K, V]) (ended bool) {
	look, e, err := c.reply(j, record.Found)
	now := clock.Now()
	switch {
	case e != nil && now < c.dueAt(j.Key, e):
		return c.hit(j, e)
	case c.slideRecord(j, look, e):
		return true
	case e != nil:
		if c.betterThanBackup(j, e) && !j.Hold(e) {
			j.seen = ""
		}
	case err != nil:
		// The copy was only due for a check or a slide, which will have to wait.
		if j.Reuse(c.refreshAt) {
			return true
		}
	default:
		// Redis has no record, so a local copy that has outlived LocalTTL is not confirmed.
		if e := j.Backup().Entry; e != nil && now >= c.recheckAt(e) && now < e.Fresh {
			return false
		}
	}
	j.Offer(c.revalidateUntil)
	return false
}

// betterThanBackup is false only where this process holds a later value that Redis
// lacks, as after an outage.
func (c *Cache[K, V]) betterThanBackup(j *job[K, V], e *local.Entry[V]) bool {
	old := j.Backup().Entry
	return old == nil || c.local.Doubted(old) || old.Born.Sub(e.Born) < c.pipe.Timeout()
}

// hit ends the job with a fresh entry from Redis, unless a write has come between.
func (c *Cache[K, V]) hit(j *job[K, V], e *local.Entry[V]) (ended bool) {
	if !j.Hit(flight.Answer[V]{Entry: e, Source: flight.Redis}) {
		j.seen = "" // nothing is wrong with the value, if it is still there
		return false
	}
	c.retries.forget(j.Key)
	return true
}

// dispatch starts a goroutine for each batch that is free to load, and one for
// the jobs that must stand by. So no job waits behind another's lease, and two
// batches that overlap cannot deadlock.
func (c *Cache[K, V]) dispatch(from caller, jobs []*job[K, V]) {
	var free, blocked []*job[K, V]
	for _, j := range jobs {
		if j.blocked {
			blocked = append(blocked, j)
		} else {
			free = append(free, j)
		}
	}
	for batch := range slices.Chunk(free, c.cfg.MaxBatch) {
		go c.load(from, batch)
	}
	if len(blocked) > 0 {
		go c.standBy(from, blocked)
	}
}

func failAll[K comparable, V any](jobs []*job[K, V], err error) {
	for _, j := range jobs {
		j.fail(err)
	}
}

package levee

import (
	"context"
	"iter"
	"time"

	"github.com/levee/levee/internal/filter"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/guard"
	"github.com/levee/levee/internal/miss"
	"github.com/levee/levee/internal/origin"
)

// A Filter refuses keys that exist nowhere, from a Bloom filter in each process's
// memory. One process scans the keys, and the others download the result.
//
// With a Filter, every insert must be followed by [Cache.Invalidate] or [Cache.Set].
// A row that is not announced is hidden until the next rebuild. After a release
// that changes which keys Keys yields, call [Cache.InvalidateAll].
// Do the same after a bulk import that announces nothing.
//
// The filter is rebuilt every RebuildEvery, when it has grown too full, after InvalidateAll, on
// a new Redis server, and when a refused key turns out to exist. Scans take at most a quarter of
// the time, whatever calls for them. During one, its process needs 8 more bytes a key.
//
// Until a process has the filter, and while Redis is down, nothing is refused. But a key that
// the last filter did not know, and that this process has not written, gives way to the others:
//
//   - It waits behind the other reads of its priority, unless that is [Batch]. Such loads leave
//     a quarter of the process's permits, rounded up, unless it has only one.
//   - One that finds no permit is shed after 100 ms, with [ErrOverloaded] and never a not-found.
//     The 100 ms begin once the process has its seat, its shift or a loan, and MaxWait still
//     bounds the whole wait.
//   - The wait is MaxWait for a [Critical] or Batch caller, for a nested read on the same Origin,
//     and if MaxWait is [Forever].
type Filter[K comparable] struct {
	// Keys yields every key that exists, or an error. It runs in the background under
	// the origin's budget, with no timeout, and must end when ctx does.
	Keys func(ctx context.Context) iter.Seq2[K, error]
	// Expected is the least number of keys that the first filter has room for.
	// Each rebuild sizes itself.
	Expected int
	// FalsePositiveRate is the share of absent keys that may get through.
	// The default is 0.001, which takes 2.25 bytes a key.
	FalsePositiveRate float64
	// RebuildEvery is the time between scans. The default is one hour.
	RebuildEvery time.Duration
}

func (f *Filter[K]) resolve(p *problems) {
	if f.Keys == nil {
		p.add("Filter.Keys", "is required")
	}
	setting(p, "Filter.Expected", &f.Expected, 0, 0)
	if f.Expected > 200_000_000 {
		p.add("Filter.Expected", "is %d; it must be at most 200,000,000", f.Expected)
	}
	required(p, "Filter.FalsePositiveRate", &f.FalsePositiveRate, 0.001)
	if rate := f.FalsePositiveRate; rate > 0 && rate < 1e-9 || rate > 0.5 {
		p.add("Filter.FalsePositiveRate", "is %v; it must be from 1e-9 to 0.5", rate)
	}
	setting(p, "Filter.RebuildEvery", &f.RebuildEvery, time.Hour, Forever)
	unitGiven(p, "Filter.RebuildEvery", f.RebuildEvery)
}

func (c *Cache[K, V]) newFilter() *filter.Filter {
	f := c.cfg.Filter
	if f == nil {
		return nil
	}
	return filter.New(filter.Config{
		Scan: c.scan, Expected: f.Expected, Rate: f.FalsePositiveRate, RebuildEvery: f.RebuildEvery,
		ReplicaLag: c.cfg.ReplicaLag, Log: c.cfg.Logger,
	})
}

func (c *Cache[K, V]) keepFilter() {
	if s := c.cfg.Store; s != nil {
		c.filter.Follow(c.ctx, filter.Store{Pipe: s.pipe, Names: s.names.Cache(c.cfg.Name)}, c.topic)
	} else {
		c.filter.Run(c.ctx)
	}
}

func (c *Cache[K, V]) scan(ctx context.Context, add func(text []byte)) error {
	ctx, release, err := c.origin.admitScan(ctx)
	if err != nil {
		return err
	}
	defer release()
	return guard.Do("Filter.Keys", func() error {
		var buf [128]byte
		for key, err := range c.cfg.Filter.Keys(ctx) {
			if err != nil {
				return err
			}
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if text, err := c.keys.Append(buf[:0], key); err == nil { // any other key is invalid to read, too
				add(text)
			}
		}
		return nil
	})
}

// askFilter gives the filter's verdict on a key, and hands one refused key at a time to findHiddenRows.
func (c *Cache[K, V]) askFilter(ctx context.Context, q *request, key K, text []byte) filter.Verdict {
	verdict := c.verdict(text)
	if verdict == filter.Refused && q.demand.SkipLocal { // the key's insert may not have been heard yet
		if !q.catchUp(ctx, c.cfg.Store) {
			return filter.ProbablyAbsent
		}
		verdict = c.verdict(text)
	}
	if verdict == filter.Refused && !q.demand.NoLoad {
		select {
		case c.refusals <- key:
		default:
		}
	}
	return verdict
}

func (c *Cache[K, V]) verdict(text []byte) filter.Verdict {
	// A downloaded filter lacks our deferred writes. Each is added before it leaves
	// the queue, so the queue is asked first.
	if c.filter == nil || c.topic.AnyDeferred() && c.topic.Deferred(string(text)) {
		return filter.Admitted
	}
	return c.filter.Judge(text)
}

const loadRefusedEvery = time.Second

// findHiddenRows loads one refused key a second, in the background, to find inserts that
// nobody announced. It gives an announcement that second to arrive.
func (c *Cache[K, V]) findHiddenRows() {
	var suspect string
	for found := false; c.sleep(loadRefusedEvery); {
		if found && c.verdict([]byte(suspect)) == filter.Refused {
			c.missed(suspect)
		}
		select {
		case key := <-c.refusals:
			suspect, found = c.loadRefused(key)
		case <-c.ctx.Done():
		}
	}
}

// loadRefused reports whether the origin has a row for a key that the filter refuses.
func (c *Cache[K, V]) loadRefused(key K) (id string, found bool) {
	record, ok := c.recordOf(key)
	if !ok {
		return "", false
	}
	reads := []miss.Read[K, V]{{
		Key: key, Record: record, Seen: c.local.Peek(key), NeedsFlight: true, Interest: flight.Interest{Class: origin.Background},
	}}
	c.misses.Resolve(c.ctx, reads)
	// A value from Redis may be of a row that has since been deleted.
	a := reads[0].Answer
	return record.ID(), a.Source == flight.Origin && a.Entry != nil && !a.Entry.Absent
}

func (c *Cache[K, V]) missed(id string) {
	c.count.hiddenRows.Add(1)
	c.logHidden.Do(func() {
		c.cfg.Logger.Warn("levee: the filter hid a row that was inserted without Invalidate or Set; rebuilding it")
	})
	c.filter.Missed()
	_ = c.writer.invalidate(c.ctx, id) // the announcement that was missing; if it is deferred, it is sent later
}

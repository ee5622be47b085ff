package levee

import (
	"context"
	"errors"
	"fmt"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/filter"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/miss"
	"github.com/levee/levee/internal/nested"
	"github.com/levee/levee/internal/origin"
)

// Get returns the key's value, and loads it if no tier has it. The error is
// [ErrNotFound], [ErrInvalidKey], [ErrOverloaded], [ErrClosed], the context's, the
// loader's, or one that says that the load has failed twice in other processes.
// It is never Redis's.
//
// Callers of one key share one load. If ctx ends, Get returns and the load goes on.
// Get returns a loaded value while it is still on its way to Redis.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	now, e := clock.Now(), c.local.Value(key)
	if c.local.OnFastPath(e, now) && nested.Of(ctx) == nil { // what lookup would come to, without its bookkeeping
		c.count.end(endLocal)
		c.hot.Note(key)
		c.audit.Hit(key)
		if c.cfg.Clone == nil {
			return e.Value, nil // a large V is copied once
		}
		return c.cfg.Clone(e.Value), nil
	}
	q := c.newRequest(ctx, ReadOptions{})
	if q.askedFleet { // which may have outdated e
		now, e = clock.Now(), c.local.Value(key)
	}
	result, err := c.lookup(ctx, &q, key, e, now)
	return result.Value, err
}

// Lookup is Get, and also says where the value came from and how old it is.
func (c *Cache[K, V]) Lookup(ctx context.Context, key K) (Result[V], error) {
	return c.With(ReadOptions{}).Lookup(ctx, key)
}

// lookup is the whole of a read. e is the value that the local tier has, if any.
func (c *Cache[K, V]) lookup(ctx context.Context, q *request, key K, e *local.Entry[V], now clock.Instant) (Result[V], error) {
	reads := [1]miss.Read[K, V]{{Key: key, Seen: e}}
	r := &reads[0]
	if c.answerLocally(ctx, q, r, now); r.NeedsFlight {
		c.misses.Resolve(ctx, reads[:]) // Redis, another process's load, or the origin
		now = clock.Now()
	}
	return c.finish(ctx, q, r, now)
}

// answerLocally answers r from what this process knows, or else readies it for a flight.
func (c *Cache[K, V]) answerLocally(ctx context.Context, q *request, r *miss.Read[K, V], now clock.Instant) {
	r.Interest.Demand = q.demand
	if c.onFastPath(q, r, now) {
		return
	}
	var buf [128]byte
	text, ok := c.admit(r, buf[:0])
	if !ok {
		return
	}

	class := origin.Caller
	if r.Seen == nil {
		switch c.askFilter(ctx, q, r.Key, text) {
		case filter.Refused:
			r.Filtered = true
			return
		case filter.ProbablyAbsent:
			class = origin.LowPriority
		}
		r.Seen = c.local.Absent(r.Key)
		if c.onFastPath(q, r, now) {
			return
		}
	}

	r.Record = c.remote.Key(text)
	if r.Seen == nil || q.demand.SkipLocal || !c.misses.ServeCopy(r, flight.Answer[V]{Entry: r.Seen, Source: flight.Local}, now) {
		r.NeedsFlight, r.Interest.Class = true, class
	}
}

// onFastPath answers r with its local entry, if the request may use that and it needs no work.
func (c *Cache[K, V]) onFastPath(q *request, r *miss.Read[K, V], now clock.Instant) bool {
	refuseCopyBeforeFloor(q, r)
	fast := c.local.OnFastPath(r.Seen, now) && !r.Interest.SkipLocal && r.Seen.Born >= r.Interest.BornAfter
	if fast {
		r.Answer = flight.Answer[V]{Entry: r.Seen, Source: flight.Local}
	}
	return fast
}

func invalidKey(reason error) error { return fmt.Errorf("%w: %w", ErrInvalidKey, reason) }

// admit applies the key rule, and returns the key's text in buf. If it reports false,
// it has answered r.
func (c *Cache[K, V]) admit(r *miss.Read[K, V], buf []byte) (text []byte, ok bool) {
	if c.closed() {
		r.Answer.Err = ErrClosed
		return nil, false
	}
	text, err := c.keys.Append(buf, r.Key)
	switch {
	case err != nil:
		r.Answer.Err = invalidKey(err)
	case c.cfg.ValidKey != nil && !c.cfg.ValidKey(r.Key):
		r.Answer.Err = ErrInvalidKey
	default:
		return text, true
	}
	r.Invalid = true
	return nil, false
}

// finish counts how r ended, and turns it into the caller's result.
func (c *Cache[K, V]) finish(ctx context.Context, q *request, r *miss.Read[K, V], now clock.Instant) (Result[V], error) {
	if q.scope != nil {
		c.noteInput(q, r)
	}
	e := r.Answer.Entry
	if e == nil {
		return c.fail(ctx, q, r)
	}
	c.hot.Note(r.Key)
	result := Result[V]{Source: Source(r.Answer.Source), Stale: r.Stale, Age: max(now.Sub(e.Born), 0)}
	end := endOf(result.Source, r.Stale)
	if c.count.end(end); end == endLocal || end == endRedis {
		c.audit.Hit(r.Key)
	}
	if e.Absent {
		c.count.end(alsoNotFound)
		return result, ErrNotFound
	}
	result.Value = c.clone(e.Value)
	return result, nil
}

// fail is finish for a read that has no entry.
func (c *Cache[K, V]) fail(ctx context.Context, q *request, r *miss.Read[K, V]) (Result[V], error) {
	if r.Filtered {
		c.count.end(endFiltered)
		return Result[V]{Source: FromLocal}, ErrNotFound
	}
	err, end := r.Answer.Err, endFailed
	switch {
	case r.Invalid:
		end = endInvalid
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		end = endAbandoned
	case q.demand.NoLoad && errors.Is(err, ErrNotCached):
		end = endNotCached
	case errors.Is(err, ErrOverloaded):
		end = endShed
	}
	if !r.Invalid && !c.closed() {
		c.hot.Note(r.Key)
	}
	if c.cfg.Fallback != nil && (end == endFailed || end == endShed) && !q.demand.NoStale && !c.closed() {
		var value V
		if value, err = c.cfg.Fallback(ctx, r.Key, err); err == nil {
			if q.scope != nil {
				q.scope.Note(nested.Input{Stale: true})
			}
			c.count.end(endFallback)
			return Result[V]{Value: value, Source: FromFallback}, nil
		}
	}
	c.count.end(end)
	return Result[V]{}, err
}

func (c *Cache[K, V]) clone(v V) V {
	if c.cfg.Clone == nil {
		return v
	}
	return c.cfg.Clone(v)
}

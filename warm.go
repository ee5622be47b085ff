package levee

import (
	"context"
	"fmt"
	"slices"

	"github.com/levee/levee/internal/budget"
	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/filter"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/hotkeys"
)

// Warm brings the keys into both tiers, and returns when they are there. Its loads
// are batched, take a permit only when no caller waits for one, and do not count
// as reads. An absent key is no error; invalid and failed ones are in a *[BatchError].
func (c *Cache[K, V]) Warm(ctx context.Context, keys ...K) error {
	return c.warm(ctx, keys, func(r *read[K, V], now clock.Instant) {
		if c.beginWarm(r, now); r.flies && r.seen == nil {
			r.flies = c.verdict([]byte(r.id)) != filter.Refused
		}
	})
}

func (c *Cache[K, V]) warm(ctx context.Context, keys []K, begin func(*read[K, V], clock.Instant)) error {
	if c.closed() {
		return ErrClosed
	}
	// A wave takes at most half of the origin's queue, or it would shed itself.
	batches := min(max(c.origin.cfg.MaxQueue/2, 1), wave)
	var failed failures[K]
	c.readAll(ctx, keys, min(batches*min(c.cfg.MaxBatch, wave), wave), begin, func(r *read[K, V], _ clock.Instant) {
		if r.answer.Err != nil {
			failed.add(r.key, r.answer.Err)
		}
	})
	return failed.err()
}

// beginWarm is begin for work that no caller waits for, and that only a fresh entry satisfies.
func (c *Cache[K, V]) beginWarm(r *read[K, V], now clock.Instant) {
	text, ok := c.admit(r, nil)
	if !ok {
		return
	}
	r.id, r.seen = string(text), c.local.Peek(r.key)
	if c.topic == nil && c.local.Quiet(r.seen, now) { // with a Store, Redis may lack it
		r.answer = flight.Answer[V]{Entry: r.seen, Source: flight.Local}
		return
	}
	r.flies, r.interest.Class = true, budget.Background
}

// WarmHot is Warm for the keys, up to 1,000, that the fleet last found hot. Call it
// at start-up. If Redis cannot be asked, it says so and warms nothing; without a
// Store it warms this process's own hot keys.
func (c *Cache[K, V]) WarmHot(ctx context.Context) error {
	if c.closed() {
		return ErrClosed
	}
	var keys []K
	if c.topic == nil {
		for _, hot := range c.hot.Top(hotkeys.MaxKeys) {
			keys = append(keys, hot.Key)
		}
		return c.Warm(ctx, keys...)
	}

	c.topic.AwaitReady(ctx)
	call := c.pipe.Do(hotkeys.Read(c.names))
	if !call.Wait(ctx.Done()) {
		return ctx.Err()
	}
	posts, err := call.Reply(0)
	if err != nil {
		return fmt.Errorf("levee: reading the fleet's hot keys: %w", err)
	}
	for _, hot := range hotkeys.Sum(posts) {
		if key, ok := c.decodeKey(hot.Key); ok {
			keys = append(keys, key)
		}
	}
	if valid := c.cfg.ValidKey; valid != nil { // the posts may be from before the rule
		keys = slices.DeleteFunc(keys, func(key K) bool { return !valid(key) })
	}
	return c.Warm(ctx, keys...)
}

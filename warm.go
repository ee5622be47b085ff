package levee

import (
	"context"
	"fmt"
	"slices"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/filter"
	"github.com/levee/levee/internal/hotkeys"
	"github.com/levee/levee/internal/miss"
	"github.com/levee/levee/internal/origin"
)

// Warm brings the keys into both tiers, and returns when they are there. Its loads
// are batched, take a permit only when no caller waits for one, and do not count
// as reads. An absent key is no error; invalid and failed ones are in a *[BatchError].
func (c *Cache[K, V]) Warm(ctx context.Context, keys ...K) error {
	return c.warm(ctx, keys, func(r *miss.Read[K, V], now clock.Instant) {
		if c.prepareWarm(r, now); r.NeedsFlight && r.Seen == nil {
			r.NeedsFlight = c.verdict([]byte(r.Record.ID())) != filter.Refused
		}
	})
}

func (c *Cache[K, V]) warm(ctx context.Context, keys []K, prepare func(*miss.Read[K, V], clock.Instant)) error {
	if c.closed() {
		return ErrClosed
	}
	// A wave takes at most half of the origin's queue, or it would shed itself.
	batches := min(max(c.origin.cfg.MaxQueue/2, 1), maxWave)
	wave := min(batches*min(c.cfg.MaxBatch, maxWave), maxWave)
	var failed failures[K]
	unread := c.readAll(ctx, keys, wave, prepare, func(r *miss.Read[K, V], _ clock.Instant) {
		if r.Answer.Err != nil {
			failed.add(r.Key, r.Answer.Err)
		}
	})
	failed.addAll(unread, ctx.Err())
	return failed.err()
}

// prepareWarm is answerLocally for work that no reader waits for, and that only a fresh
// entry satisfies.
func (c *Cache[K, V]) prepareWarm(r *miss.Read[K, V], now clock.Instant) {
	text, ok := c.admit(r, nil)
	if !ok {
		return
	}
	r.Record, r.Seen = c.remote.Key(text), c.local.Peek(r.Key)
	if c.remote.Exists() || !c.onFastPath(&request{}, r, now) { // Redis may lack what the local tier has
		r.NeedsFlight, r.Interest.Class = true, origin.Background
	}
}

// WarmHot is Warm for the keys, up to 1,000, that the fleet last found hot. Call it
// at start-up. If Redis cannot be asked, it says so and warms nothing; without a
// Store it warms this process's own hot keys.
//
// Each process posts its [Cache.HotKeys] to Redis every ten seconds and at Close, and WarmHot
// takes the sum of the last 16 posts.
func (c *Cache[K, V]) WarmHot(ctx context.Context) error {
	if c.closed() {
		return ErrClosed
	}
	var keys []K
	s := c.cfg.Store
	if s == nil {
		for _, hot := range c.hot.Top(hotkeys.MaxKeys) {
			keys = append(keys, hot.Key)
		}
		return c.Warm(ctx, keys...)
	}

	select {
	case <-c.topic.Ready():
	case <-ctx.Done():
		return ctx.Err()
	}
	call := s.pipe.Do(hotkeys.Read(s.names.Cache(c.cfg.Name)))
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

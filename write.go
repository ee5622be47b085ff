package levee

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/record"
)

// Invalidate removes the keys from every tier of every process, and outdates any
// load of them that has begun. Call it after an insert, update or delete commits.
//
// It takes effect even if ctx is done. If Redis cannot be reached, it returns an
// error that wraps [ErrDeferred]. A key that is too long is reported as
// [ErrInvalidKey], and the others are still invalidated.
func (c *Cache[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	if c.closed() {
		return ErrClosed
	}
	var invalid error
	ids := make([]string, 0, len(keys))
	for _, key := range keys {
		if id, err := c.keys.Encode(key); err != nil {
			invalid = cmp.Or(invalid, invalidKey(err))
		} else {
			ids = append(ids, id)
		}
	}
	return errors.Join(invalid, c.invalidate(writeContext(ctx), ids...))
}

func (c *Cache[K, V]) invalidate(ctx context.Context, ids ...string) error {
	if c.topic != nil {
		return c.wrote(len(ids), c.topic.Invalidate(ctx, ids))
	}
	for _, id := range ids {
		listener[K, V]{c}.Written(id)
	}
	return c.wrote(len(ids), nil)
}

// InvalidateAll is Invalidate for every key. It takes the same time however many
// there are, and the reloads that follow stay within the budget.
func (c *Cache[K, V]) InvalidateAll(ctx context.Context) error {
	if c.closed() {
		return ErrClosed
	}
	if c.topic != nil {
		return c.wrote(1, c.topic.InvalidateAll(writeContext(ctx)))
	}
	listener[K, V]{c}.Cleared()
	return c.wrote(1, nil)
}

// Set invalidates the key and caches value for it. It does not write to the origin.
//
// Two Sets of one key can land in another order than their commits did, and leave
// the older value until its TTL. Invalidate has no such race, so prefer it.
//
// A value that cannot be stored is an error, and the key is still invalidated.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	r := read[K, V]{key: key}
	text, ok := c.admit(&r, nil)
	if !ok {
		return r.answer.Err
	}
	ctx, id := writeContext(ctx), string(text)

	e, err := c.newEntry(key, c.clone(value), false, clock.Now(), 0)
	var data []byte
	if err == nil && e.TTL > 0 {
		data, err = c.encode(e)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("levee: the key is invalidated, but its value is not stored: %w", err), c.invalidate(ctx, id))
	}
	if e.TTL == 0 {
		return c.invalidate(ctx, id)
	}

	end := c.flights.Guard(key)
	if c.topic == nil {
		defer end(e)
		return c.invalidate(ctx, id)
	}
	overtaken, err := c.share(ctx, id, e, data)
	if overtaken {
		e = nil
	}
	end(e)
	return c.wrote(1, err)
}

// share puts e in Redis, as an invalidation that takes the lease and then an
// ordinary fill. It reports whether a later write has come between the two.
func (c *Cache[K, V]) share(ctx context.Context, id string, e *local.Entry[V], data []byte) (overtaken bool, err error) {
	lease := record.Lease{Token: record.NewToken()}
	var seize *pipe.Call
	err = c.topic.Write(ctx, []string{id}, func(id string) *pipe.Call {
		lease.Generation = c.topic.Generation()
		seize = c.records.Seize(id, c.cfg.ReplicaLag, lease)
		return seize
	})
	if err != nil {
		return false, err
	}
	accepted := false
	if lease.Anchor, err = record.Seized(seize); err == nil {
		fill := c.pipe.Do(c.records.Fill(id, lease, c.stored(e, data)))
		if fill.Wait(ctx.Done()) {
			accepted, err = record.Accepted(fill)
		} else {
			err = ctx.Err()
		}
	}
	if err != nil {
		c.topic.Defer(id) // clears the lease, and the value if it lands late
	}
	return err == nil && !accepted, err
}

// writeContext ignores a context that is already done. The database has committed
// by now, and one call to Redis is bounded by the Store's timeout.
func writeContext(ctx context.Context) context.Context {
	if ctx.Err() != nil {
		return context.WithoutCancel(ctx)
	}
	return ctx
}

// wrote counts n writes, and words the failure of any to reach Redis.
func (c *Cache[K, V]) wrote(n int, failure error) error {
	c.count.writes.Add(uint64(n))
	switch {
	case failure == nil:
		return nil
	case c.cfg.Store.closed.Load():
		return fmt.Errorf("%w: the store is, so the write was applied only in this process", ErrClosed)
	}
	c.count.deferredWrites.Add(1)
	return fmt.Errorf("%w: %w", ErrDeferred, failure)
}

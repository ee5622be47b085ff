package levee

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/miss"
)

// Invalidate removes the keys from every tier of every process, and outdates any
// load of them that has begun. Call it after an insert, update or delete commits.
//
// It takes effect even if ctx is done. If Redis cannot be reached, or ctx ends before it
// has taken every key, the rest are sent later and the error wraps [ErrDeferred]. A key that is too long is reported as
// [ErrInvalidKey], and the others are still invalidated.
func (c *Cache[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	if c.closed() {
		return ErrClosed
	}
	ctx, cancel := c.writeContext(ctx)
	defer cancel()
	var invalid error
	ids := make([]string, 0, len(keys))
	for _, key := range keys {
		if id, err := c.keys.Encode(key); err != nil {
			invalid = cmp.Or(invalid, invalidKey(err))
		} else {
			ids = append(ids, id)
		}
	}
	return errors.Join(invalid, c.invalidate(ctx, ids...))
}

func (c *Cache[K, V]) invalidate(ctx context.Context, ids ...string) error {
	return c.wrote(len(ids), c.topic.Invalidate(ctx, ids))
}

// InvalidateAll is Invalidate for every key. It takes the same time however many
// there are, and the reloads that follow stay within the budget.
func (c *Cache[K, V]) InvalidateAll(ctx context.Context) error {
	if c.closed() {
		return ErrClosed
	}
	ctx, cancel := c.writeContext(ctx)
	defer cancel()
	return c.wrote(1, c.topic.InvalidateAll(ctx))
}

// Set invalidates the key and caches value for it. It does not write to the origin.
//
// Two Sets of one key can land in another order than their commits did, and leave
// the older value until its TTL. Invalidate has no such race, so prefer it.
//
// A value that cannot be stored is an error, and the key is still invalidated.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	r := miss.Read[K, V]{Key: key}
	text, ok := c.admit(&r, nil)
	if !ok {
		return r.Answer.Err
	}
	record := c.remote.Key(text)
	e, err := c.policy.NewEntry(key, c.clone(value), false, clock.Now(), 0)
	var data []byte
	if err == nil && e.TTL > 0 {
		data, err = c.remote.Encode(e)
	}

	ctx, cancel := c.writeContext(ctx)
	defer cancel()
	if err != nil {
		return errors.Join(fmt.Errorf("levee: the key is invalidated, but its value is not stored: %w", err), c.invalidate(ctx, record.ID()))
	}
	if e.TTL == 0 {
		return c.invalidate(ctx, record.ID())
	}
	end := c.flights.BeginSet(key)
	overtaken, err := c.remote.Set(ctx, record, e, data, c.policy.KeepUntil(e))
	if overtaken {
		e = nil
	}
	end(e)
	return c.wrote(1, err)
}

// writeContext gives a write whose context is already done one Timeout of the Store.
// The database has committed by now, so the write must go ahead.
func (c *Cache[K, V]) writeContext(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx.Err() == nil || c.cfg.Store == nil {
		return ctx, func() {}
	}
	return context.WithTimeout(context.WithoutCancel(ctx), c.cfg.Store.cfg.Timeout)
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

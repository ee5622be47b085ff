package levee

import (
	"context"
	"errors"
	"fmt"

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
	return c.writer.Invalidate(ctx, keys...)
}

// InvalidateAll is Invalidate for every key. It takes the same time however many
// there are, and the reloads that follow stay within the budget.
func (c *Cache[K, V]) InvalidateAll(ctx context.Context) error {
	if c.closed() {
		return ErrClosed
	}
	return c.writer.InvalidateAll(ctx)
}

// Set invalidates the key and caches value for it. It does not write to the origin.
//
// Two Sets of one key can land in another order than their commits did, and leave
// the older value until its TTL. Invalidate has no such race, so prefer it.
//
// The value has the tags that Config.Tags gives it, and inherits none.
// A value that cannot be stored is an error, and the key is still invalidated.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	r := miss.Read[K, V]{Key: key}
	text, ok := c.admit(&r, nil)
	if !ok {
		return r.Answer.Err
	}
	record := c.remote.Key(text)
	ctx, cancel := writeContext(ctx, c.cfg.Store)
	defer cancel()
	e, data, err := c.misses.NewEntry(ctx, key, c.clone(value))
	if err != nil {
		return errors.Join(fmt.Errorf("levee: the key is invalidated, but its value is not stored: %w", err), c.writer.invalidate(ctx, record.ID()))
	}
	if e.TTL == 0 {
		return c.writer.invalidate(ctx, record.ID())
	}
	end := c.flights.BeginSet(key)
	overtaken, err := c.remote.Set(ctx, record, e, data, c.policy.KeepUntil(e))
	if overtaken {
		e = nil
	}
	end(e)
	return c.writer.wrote(1, writeError(c.cfg.Store, err))
}

package main

import (
	"context"
	"errors"

	"github.com/levee/levee"
)

// A change holds new values for some fields of a product, and nil for the others.
// An empty slug or category means that the product has none.
type change struct {
	Name       *string `json:"name"`
	PriceCents *int64  `json:"price_cents"`
	Slug       *string `json:"slug"`
	Category   *string `json:"category"`
}

// tags names what the change outdates. The product's tag reaches every place where it was,
// such as its old slug and its old page, so no write needs to read the old row. The other
// two reach the places where it arrives.
func (c change) tags(key productKey) []string {
	tags := []string{productTag(key.Tenant, key.ID)}
	if c.Slug != nil && *c.Slug != "" {
		tags = append(tags, slugTag(key.Tenant, *c.Slug))
	}
	if c.Category != nil && *c.Category != "" {
		tags = append(tags, categoryTag(key.Tenant, *c.Category))
	}
	return tags
}

// put creates the product, or changes it if it is there.
func (s *shop) put(ctx context.Context, key productKey, c change) error {
	commit := func(ctx context.Context) error { return s.table.put(ctx, key, c) }
	// A tag does not tell the filter of a new product, so this write names the key too.
	return s.write(ctx, commit, c.tags(key), key)
}

func (s *shop) update(ctx context.Context, key productKey, c change) error {
	commit := func(ctx context.Context) error { return s.table.update(ctx, key, c) }
	return s.write(ctx, commit, c.tags(key))
}

func (s *shop) remove(ctx context.Context, key productKey) error {
	commit := func(ctx context.Context) error { return s.table.remove(ctx, key) }
	return s.write(ctx, commit, []string{productTag(key.Tenant, key.ID)})
}

// write commits, and then invalidates the tags and the keys of any new products.
func (s *shop) write(ctx context.Context, commit func(context.Context) error, tags []string, created ...productKey) error {
	// A client that hangs up must not leave the commit to land after the invalidation.
	ctx = context.WithoutCancel(ctx)

	// Writes share the pool with loads, so they share the budget too. The invalidation is
	// inside, because Do returns at its Timeout even if the commit has not.
	return s.origin.Do(ctx, func(ctx context.Context) error {
		err := commit(ctx)
		if errors.Is(err, levee.ErrNotFound) || errors.Is(err, errSlugTaken) {
			return err // nothing has changed, so every cached copy is still right
		}

		// After any other error the write may still have committed. The keys go first, or a
		// page could reload while the filter still hides its new product.
		if len(created) > 0 {
			err = errors.Join(err, s.unlessDeferred(s.products.Invalidate(ctx, created...)))
		}
		return errors.Join(err, s.unlessDeferred(s.store.InvalidateTags(ctx, tags...)))
	})
}

// unlessDeferred keeps an outage of Redis from failing a write. The invalidation already
// holds in this process, and levee sends it when Redis is back.
func (s *shop) unlessDeferred(err error) error {
	if errors.Is(err, levee.ErrDeferred) {
		s.log.Warn("the invalidation waits for Redis", "error", err)
		return nil
	}
	return err
}

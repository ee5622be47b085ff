package levee

import (
	"context"
	"fmt"
	"time"

	"github.com/levee/levee/internal/clock"
)

// ReadOptions make some reads of a cache stricter than the rest. They do not pass on to the
// reads that a loader makes.
type ReadOptions struct {
	// SkipLocal reads Redis in place of the local tier, and so sees every write that has reached
	// it, from any process. That costs a round trip, and one more for a value with tags or a key
	// that the filter refuses. While Redis is down each such read needs a load. Without a Store,
	// the local tier has every write, and this changes nothing.
	SkipLocal bool
	// MaxAge has a value reloaded if its load began longer ago than this, once for the fleet.
	// Such a value is no stale copy either. Zero means no limit.
	MaxAge time.Duration
	// NoStale waits for the reload, and gives its error in place of a stale copy or Fallback.
	NoStale bool
	// NoLoad gives [ErrNotCached] in place of a load, and never starts or waits for one.
	// What it finds in Redis is not kept, so each local miss costs a round trip.
	NoLoad bool
}

func (o ReadOptions) check() error {
	if o.MaxAge < 0 {
		return fmt.Errorf("levee: ReadOptions.MaxAge is %v; it must not be negative", o.MaxAge)
	}
	return nil
}

// A Reader is a cache as it is read with some options. It shares the cache's entries and loads,
// and does not hold up its other readers.
type Reader[K comparable, V any] struct {
	c       *Cache[K, V]
	options ReadOptions
}

// With returns a Reader, which is cheap enough to make for one read.
func (c *Cache[K, V]) With(options ReadOptions) Reader[K, V] { return Reader[K, V]{c, options} }

// Get is [Cache.Get].
func (r Reader[K, V]) Get(ctx context.Context, key K) (V, error) {
	result, err := r.Lookup(ctx, key)
	return result.Value, err
}

// Lookup is [Cache.Lookup].
func (r Reader[K, V]) Lookup(ctx context.Context, key K) (Result[V], error) {
	if err := r.options.check(); err != nil {
		return Result[V]{}, err
	}
	q := r.c.newRequest(ctx, r.options)
	return r.c.lookup(ctx, &q, key, r.c.local.Value(key), clock.Now())
}

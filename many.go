package levee

import (
	"context"
	"errors"
	"maps"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/miss"
)

// maxWave is how many keys of one call are in flight at once.
const maxWave = flight.MaxKeys

// GetMany is Get for several keys, with one round trip to Redis and only the
// misses going to LoadMany. Absent and invalid keys are left out of the map. If
// some keys fail, it returns the others along with a *[BatchError].
//
// It takes 4,096 keys at a time. Once ctx has ended, later keys fail with its error.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	return c.With(ReadOptions{}).GetMany(ctx, keys)
}

// GetMany is [Cache.GetMany]. With NoLoad, the keys that are not cached are in the error.
func (r Reader[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	c, options := r.c, r.options
	if err := options.check(); err != nil {
		return nil, err
	}
	if c.closed() {
		return nil, ErrClosed
	}
	values := make(map[K]V, min(len(keys), maxWave))
	var failed failures[K]
	q := c.newRequest(ctx, options)
	prepare := func(r *miss.Read[K, V], now clock.Instant) { c.answerLocally(ctx, &q, r, now) }
	unread := c.readAll(ctx, keys, maxWave, prepare, func(r *miss.Read[K, V], now clock.Instant) {
		switch result, err := c.finish(ctx, &q, r, now); {
		case err == nil:
			values[r.Key] = result.Value
		case !r.Invalid && !errors.Is(err, ErrNotFound):
			failed.add(r.Key, err)
		}
	})
	c.count.add(endAbandoned, failed.addAll(unread, ctx.Err()))
	return values, failed.err()
}

// readAll takes each distinct key from prepare, through a flight if it needs one, to
// finish. It does so in waves of the given size, and stops after a wave if ctx has
// ended. It returns the keys that it has not come to, which may have repeats.
func (c *Cache[K, V]) readAll(ctx context.Context, keys []K, wave int, prepare, finish func(*miss.Read[K, V], clock.Instant)) (unread []K) {
	asked := make(map[K]struct{}, min(len(keys), wave))
	reads := make([]miss.Read[K, V], 0, min(len(keys), wave))
	for first := true; len(keys) > 0 && (first || ctx.Err() == nil); first = false {
		n, now := min(len(keys), wave), clock.Now()
		for _, key := range keys[:n] {
			if _, again := asked[key]; !again {
				asked[key] = struct{}{}
				reads = append(reads, miss.Read[K, V]{Key: key, Seen: c.local.Value(key)})
				prepare(&reads[len(reads)-1], now)
			}
		}
		c.misses.Resolve(ctx, reads)
		now = clock.Now()
		for i := range reads {
			finish(&reads[i], now)
		}
		keys, reads = keys[n:], reads[:0]
	}

	unread = make([]K, 0, len(keys))
	for _, key := range keys {
		if _, done := asked[key]; !done {
			unread = append(unread, key)
		}
	}
	return unread
}

// failures gathers a BatchError.
type failures[K comparable] struct{ failed map[K]error }

func (f *failures[K]) add(key K, err error) {
	if f.failed == nil {
		f.failed = make(map[K]error)
	}
	f.failed[key] = err
}

// addAll returns how many distinct keys it has added.
func (f *failures[K]) addAll(keys []K, err error) int {
	if len(keys) == 0 {
		return 0
	}
	before := f.failed
	f.failed = make(map[K]error, len(before)+len(keys)) // the call is late already, and growing a map is slow
	maps.Copy(f.failed, before)
	for _, key := range keys {
		f.failed[key] = err
	}
	return len(f.failed) - len(before)
}

func (f *failures[K]) err() error {
	if f.failed == nil {
		return nil
	}
	return &BatchError[K]{Failed: f.failed, fromCache: true}
}

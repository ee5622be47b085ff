package operator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee"
)

// Invalidate clears the keys with the given texts in the whole fleet. It returns
// nil only if Redis has acknowledged them all. lag is the cache's ReplicaLag.
func Invalidate(ctx context.Context, t Target, lag time.Duration, ids []string) error {
	return t.write(ctx, lag, ids, func(c *writer) error { return c.Invalidate(ctx, ids...) })
}

// InvalidateAll is Invalidate for every key. It needs no lag: each process counts
// its own from the time that Redis records.
func InvalidateAll(ctx context.Context, t Target) error {
	return t.write(ctx, 0, nil, func(c *writer) error { return c.InvalidateAll(ctx) })
}

// A writer stands for a cache of any types: a string key is its own text, and an
// invalidation clears every version. It is no levee.Writer, as that has no ReplicaLag to
// leave in the records for processes of format 1.
type writer = levee.Cache[string, []byte]

func (t Target) write(ctx context.Context, lag time.Duration, ids []string, do func(*writer) error) error {
	client, err := t.connect(ids...)
	if err != nil {
		return err
	}
	defer client.Close()

	// This comes before levee.New, which would make a mistyped name known.
	asking, cancel := context.WithTimeout(ctx, t.Patience)
	defer cancel()
	if g, err := readGeneration(asking, client, t.names()); err != nil {
		return fmt.Errorf("nothing was invalidated: %w", err)
	} else if !g.exists {
		return fmt.Errorf("nothing was invalidated: %w", t.unknown())
	}

	store, err := t.store(client)
	if err != nil {
		return err
	}
	defer store.Close()
	cache, err := levee.New(levee.Config[string, []byte]{
		Name: t.Cache, Store: store, ReplicaLag: lag, Logger: quiet, TTL: time.Minute,
		Load: func(context.Context, string) ([]byte, error) { return nil, errors.ErrUnsupported },
	})
	if err != nil {
		return err
	}
	defer cache.Close()

	// There is no WaitSynced, which needs every shard: keys on those that live can be cleared.
	return t.confirm(ctx, store, max(len(ids), 1), do(cache))
}

// quiet drops the library's advice, which is for a service. The errors say the rest.
var quiet = slog.New(slog.DiscardHandler)

func (t Target) store(client redis.UniversalClient) (*levee.Store, error) {
	return levee.NewStore(client, levee.StoreConfig{Prefix: t.Prefix, Timeout: t.Patience, MaxTags: neverTrim, Logger: quiet})
}

// confirm takes the result of n invalidations, and waits for those that were deferred.
func (t Target) confirm(ctx context.Context, store *levee.Store, n int, result error) error {
	if !errors.Is(result, levee.ErrDeferred) {
		return result
	}
	ctx, cancel := context.WithTimeout(ctx, t.Patience)
	defer cancel()
	if why := store.Flush(ctx); why != nil {
		return fmt.Errorf("%d of %d invalidations were not confirmed by Redis, and nothing will retry them; run the command again (%w; %w)",
			store.Stats().PendingWrites, n, result, why)
	}
	return nil
}

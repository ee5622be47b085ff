package operator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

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
// invalidation clears every version.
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

	quiet := slog.New(slog.DiscardHandler) // its advice is for a service, and the errors say the rest
	store, err := levee.NewStore(client, levee.StoreConfig{Prefix: t.Prefix, Timeout: t.Patience, Logger: quiet})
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
	if err = do(cache); !errors.Is(err, levee.ErrDeferred) {
		return err
	}
	flushing, cancel := context.WithTimeout(ctx, t.Patience)
	defer cancel()
	if why := store.Flush(flushing); why != nil {
		return fmt.Errorf("%d of %d invalidations were not confirmed by Redis, and nothing will retry them; run the command again (%w; %w)",
			store.Stats().PendingWrites, max(len(ids), 1), err, why)
	}
	return nil
}

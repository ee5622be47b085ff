package drill

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/levee/levee"
)

// replayPatience keeps a slow moment of Redis, or of a lease's holder, from adding loads.
const replayPatience = 5 * time.Second

// A replayer is a worker's part in a replay. It has no database: every key exists,
// and loads at once.
type replayer struct {
	store *levee.Store
	cache *levee.Cache[string, string]
	loads atomic.Int64
}

func (p *replayer) open(ctx context.Context, b brief, opts ReplayOptions) error {
	client, err := b.Redis.connect()
	if err != nil {
		return err
	}
	p.store, err = levee.NewStore(client, levee.StoreConfig{Prefix: b.Prefix, Timeout: replayPatience, LeaseTTL: 2 * replayPatience, Logger: quiet})
	if err != nil {
		return err
	}
	// With a permit for every read of a batch, none is shed.
	origin, err := levee.NewOrigin(levee.OriginConfig{MaxLoads: replayBatch, MaxWait: levee.Off, Logger: quiet})
	if err != nil {
		return err
	}
	p.cache, err = levee.New(levee.Config[string, string]{
		Name: "replay", Store: p.store, Origin: origin, LocalSize: opts.LocalSize, Logger: quiet,
		// Only the TTL that was asked for may tie the figures to the speed of the replay.
		TTL: opts.TTL, LocalTTL: opts.TTL, Jitter: levee.Off, RefreshAhead: levee.Off,
		Load: func(_ context.Context, key string) (string, error) {
			p.loads.Add(1)
			return key, nil
		},
	})
	if err != nil {
		return err
	}
	return p.cache.WaitSynced(ctx)
}

// read overlaps the reads of different keys, so that they share round trips. Those
// of one key go in turn, or its repeats would join one flight and not be local hits.
func (p *replayer) read(ctx context.Context, keys [][]byte) (tally, error) {
	repeats := map[string]int{}
	for _, key := range keys {
		repeats[string(key)]++
	}
	var local, redis atomic.Int64
	var group errgroup.Group
	for key, times := range repeats {
		group.Go(func() error {
			for range times {
				result, err := p.cache.Lookup(ctx, key)
				switch {
				case err != nil:
					return err
				case result.Value != key:
					return errWrongAnswer
				case result.Source == levee.FromLocal:
					local.Add(1)
				case result.Source == levee.FromRedis:
					redis.Add(1)
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return tally{}, err
	}
	// levee reads on without Redis, and the figures would pass for those of the trace.
	if stats := p.store.Stats(); stats.Outages > 0 || stats.Relinks > 0 || !stats.Linked {
		return tally{}, errors.New("lost the link to Redis, so the hit ratios would be wrong")
	}
	return tally{Reads: len(keys), Local: int(local.Load()), Redis: int(redis.Load()), Loads: int(p.loads.Swap(0))}, nil
}

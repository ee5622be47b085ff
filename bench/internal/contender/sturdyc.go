package contender

import (
	"context"
	"database/sql"
	"errors"

	"github.com/redis/go-redis/v9"
	"github.com/viccon/sturdyc"

	"github.com/levee/levee/bench/internal/work"
)

func openSturdyc(_ context.Context, s Setup) (*Client, error) {
	const shards = 10
	capacity, evictPercent := s.LocalSize, 10
	if s.LocalSize == 0 {
		// sturdyc has no switch for its local tier, but shards with no room that may
		// not evict store nothing.
		capacity, evictPercent = 1, 0
	}
	// The sweeper never ends, and would keep a closed cache on the heap for every
	// later measurement. Nothing expires in a run.
	options := []sturdyc.Option{sturdyc.WithMissingRecordStorage(), sturdyc.WithNoContinuousEvictions(), sturdyc.WithLog(Quiet)}
	client := s.goRedis()
	if s.Addr != "" {
		options = append(options, sturdyc.WithDistributedStorage(sturdycStorage{client}))
	}
	c := sturdyc.New[work.Product](capacity, shards, TTL, evictPercent, options...)

	loadMany := func(ctx context.Context, keys []string) (_ map[string]work.Product, err error) {
		found := make(map[string]work.Product, len(keys))
		for _, key := range keys {
			if found[key], err = s.DB.Load(ctx, key); err != nil {
				return nil, err
			}
		}
		return found, nil
	}
	// A batch's keys must have the form that sturdyc can take apart again.
	batchKey := c.BatchKeyFn("batch")
	return &Client{
		Get: func(ctx context.Context, key string) (work.Product, error) {
			p, err := c.GetOrFetch(ctx, key, func(ctx context.Context) (work.Product, error) {
				p, err := s.DB.Load(ctx, key)
				if errors.Is(err, sql.ErrNoRows) {
					err = sturdyc.ErrNotFound
				}
				return p, err
			})
			if err != nil && errors.Is(err, sturdyc.ErrMissingRecord) {
				err = sql.ErrNoRows
			}
			return p, err
		},
		GetMany: func(ctx context.Context, keys []string) (map[string]work.Product, error) {
			return c.GetOrFetchBatch(ctx, keys, batchKey, loadMany)
		},
		Invalidate: func(ctx context.Context, key string) error {
			defer c.Delete(key)
			return client.Del(ctx, key).Err()
		},
		Close: func() { _ = client.Close() },
	}, nil
}

// sturdycStorage is the Redis adapter that sturdyc leaves to its user. The
// interface has no errors, so a failure is a miss.
type sturdycStorage struct{ client redis.UniversalClient }

func (s sturdycStorage) Get(ctx context.Context, key string) ([]byte, bool) {
	data, err := s.client.Get(ctx, key).Bytes()
	return data, err == nil
}

func (s sturdycStorage) Set(ctx context.Context, key string, value []byte) {
	s.client.Set(ctx, key, value, TTL)
}

func (s sturdycStorage) GetBatch(ctx context.Context, keys []string) map[string][]byte {
	found := make(map[string][]byte, len(keys))
	for i, value := range s.client.MGet(ctx, keys...).Val() {
		if text, ok := value.(string); ok {
			found[keys[i]] = []byte(text)
		}
	}
	return found
}

func (s sturdycStorage) SetBatch(ctx context.Context, records map[string][]byte) {
	pipe := s.client.Pipeline()
	for key, value := range records {
		pipe.Set(ctx, key, value, TTL)
	}
	_, _ = pipe.Exec(ctx)
}

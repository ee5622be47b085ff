package contender

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/bench/internal/work"
)

func openCacheAside(_ context.Context, s Setup) (*Client, error) {
	client := s.goRedis()
	return cacheAside(client, client, s.DB), nil
}

// openPipelined lets go-redis gather the GETs of concurrent callers into pipelines.
func openPipelined(_ context.Context, s Setup) (*Client, error) {
	client := s.goRedis()
	pipeliner, err := client.AutoPipeline()
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	c := cacheAside(client, pipeliner, s.DB)
	c.GetMany = func(ctx context.Context, keys []string) (map[string]work.Product, error) {
		pipe, gets := client.Pipeline(), make([]*redis.StringCmd, len(keys))
		for i, key := range keys {
			gets[i] = pipe.Get(ctx, key)
		}
		_, _ = pipe.Exec(ctx) // each command has its own error
		found := make(map[string]work.Product, len(keys))
		for i, get := range gets {
			p, err := decode(get.Bytes())
			if err != nil {
				return nil, err
			}
			found[keys[i]] = p
		}
		return found, nil
	}
	return c, nil
}

func decode(data []byte, err error) (work.Product, error) {
	var p work.Product
	if err == nil {
		err = json.Unmarshal(data, &p)
	}
	return p, err
}

func cacheAside(client redis.UniversalClient, reader redis.StringCmdable, db *work.Database) *Client {
	return &Client{
		Get: func(ctx context.Context, key string) (work.Product, error) {
			if p, err := decode(reader.Get(ctx, key).Bytes()); err == nil {
				return p, nil
			}
			p, err := db.Load(ctx, key)
			if err != nil {
				return p, err
			}
			data, err := json.Marshal(&p)
			if err == nil {
				client.Set(ctx, key, data, TTL) // a failed fill does not fail the read
			}
			return p, err
		},
		Invalidate: func(ctx context.Context, key string) error { return client.Del(ctx, key).Err() },
		Close:      func() { _ = client.Close() },
	}
}

func openGoRedisCache(_ context.Context, s Setup) (*Client, error) {
	client := s.goRedis()
	options := &cache.Options{Redis: client, Marshal: json.Marshal, Unmarshal: json.Unmarshal}
	if s.LocalSize > 0 {
		options.LocalCache = cache.NewTinyLFU(s.LocalSize, LocalTTL)
	}
	c := cache.New(options)
	load := func(item *cache.Item) (any, error) { return s.DB.Load(item.Context(), item.Key) }
	return &Client{
		Get: func(ctx context.Context, key string) (work.Product, error) {
			var p work.Product
			err := c.Once(&cache.Item{Ctx: ctx, Key: key, Value: &p, TTL: TTL, Do: load})
			return p, err
		},
		Invalidate: c.Delete,
		Close:      func() { _ = client.Close() },
	}, nil
}

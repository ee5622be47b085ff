package contender

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"io"
	"iter"
	"slices"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/bench/internal/work"
)

// The names that lead to a value in levee's record, as docs/formats.md gives them
// for the default Prefix and an empty Version.
const (
	// CacheName is that of levee's cache.
	CacheName = "products"
	// RecordPrefix and a cache key make the Redis key of levee's record.
	RecordPrefix = "levee:record:" + CacheName + ":"
	// ValueField is in a record once it has been filled.
	ValueField  = "v:"
	headerField = "h:"
	leaseField  = "lease"
)

func openLevee(ctx context.Context, s Setup) (_ *Client, err error) {
	var parts []io.Closer
	c := &Client{Close: func() {
		for _, part := range slices.Backward(parts) {
			_ = part.Close() // at worst a write is lost to a server that is about to go
		}
	}}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()

	cfg := levee.Config[string, work.Product]{
		Name: CacheName, TTL: TTL, Load: s.DB.Load, LocalSize: cmp.Or(s.LocalSize, levee.Off), Logger: Quiet,
	}
	if s.Addr != "" {
		if s.Meter == nil {
			cfg.Store, err = levee.OpenStore(s.url(), levee.StoreConfig{Logger: Quiet})
		} else {
			client := s.goRedis()
			parts = append(parts, client)
			cfg.Store, err = levee.NewStore(client, levee.StoreConfig{Logger: Quiet})
		}
		if err != nil {
			return nil, err
		}
		parts = append(parts, cfg.Store)
	}
	if s.FleetMaxLoads > 0 {
		c.Origin, err = levee.NewOrigin(levee.OriginConfig{Name: "db", FleetMaxLoads: s.FleetMaxLoads, Store: cfg.Store, Logger: Quiet})
		if err != nil {
			return nil, err
		}
		cfg.Origin, parts = c.Origin, append(parts, c.Origin)
	}
	if s.Filter != nil {
		cfg.Filter = filterOf(s.Filter)
	}
	if c.Cache, err = levee.New(cfg); err != nil {
		return nil, err
	}
	cache := c.Cache
	parts = append(parts, cache)

	c.GetMany = cache.GetMany
	c.Get = func(ctx context.Context, key string) (work.Product, error) {
		p, err := cache.Get(ctx, key)
		if err != nil && errors.Is(err, levee.ErrNotFound) {
			err = sql.ErrNoRows
		}
		return p, err
	}
	c.Invalidate = func(ctx context.Context, key string) error { return cache.Invalidate(ctx, key) }

	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return c, cache.WaitSynced(ctx)
}

func (s Setup) url() string {
	if s.Cluster {
		return "redis+cluster://" + s.Addr
	}
	return "redis://" + s.Addr
}

func filterOf(keys []work.Key) *levee.Filter[string] {
	return &levee.Filter[string]{Keys: func(context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			for _, key := range keys {
				if !yield(key.Text, nil) {
					return
				}
			}
		}
	}}
}

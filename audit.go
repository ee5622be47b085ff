package levee

import (
	"context"

	"github.com/levee/levee/internal/audit"
	"github.com/levee/levee/internal/local"
)

// The limits of Config.Audit.
const (
	minAudit = 0.001
	maxAudit = 1000
)

// newAuditor returns nil without Config.Audit.
func newAuditor[K comparable, V any](c *Cache[K, V]) *audit.Auditor[K, V] {
	if c.cfg.Audit == 0 {
		return nil
	}
	cfg := audit.Config[K, V]{Cache: audited[K, V]{c}, Rate: c.cfg.Audit, ReplicaLag: c.cfg.ReplicaLag, Log: c.cfg.Logger}
	if s := c.cfg.Store; s != nil {
		cfg.Link, cfg.Codec = s.link, c.cfg.Codec
	}
	return audit.New(cfg)
}

// audited is a cache as its audit sees it.
type audited[K comparable, V any] struct{ c *Cache[K, V] }

func (a audited[K, V]) ID(key K) (string, bool) {
	record, ok := a.c.recordOf(key)
	return record.ID(), ok
}

func (a audited[K, V]) Cached(ctx context.Context, key K, id string) *local.Entry[V] {
	return a.c.misses.Cached(ctx, key, a.c.remote.Key([]byte(id)))
}

func (a audited[K, V]) Load(ctx context.Context, key K, id string) *local.Entry[V] {
	return a.c.misses.LoadUncached(ctx, key, id)
}

func (a audited[K, V]) Invalidate(ctx context.Context, id string) {
	_ = a.c.writer.invalidate(ctx, id) // if it is deferred, it is sent later
}

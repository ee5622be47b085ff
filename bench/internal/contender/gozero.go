package contender

import (
	"context"
	"database/sql"

	"github.com/zeromicro/go-zero/core/stores/cache"
	"github.com/zeromicro/go-zero/core/stores/redis"
	"github.com/zeromicro/go-zero/core/syncx"

	"github.com/levee/levee/bench/internal/work"
)

func openGoZero(_ context.Context, s Setup) (*Client, error) {
	kind := redis.NodeType
	if s.Cluster {
		kind = redis.ClusterType
	}
	// Redis before 7.2 refuses CLIENT SETINFO, and the refusals open go-zero's breaker.
	client, err := redis.NewRedis(redis.RedisConf{
		Host: s.Addr, Type: kind, NonBlock: true, DisableIdentity: true, MaintNotifications: "disabled",
	})
	if err != nil {
		return nil, err
	}
	node := cache.NewNode(client, syncx.NewSingleFlight(), cache.NewStat("products"), sql.ErrNoRows, cache.WithExpiry(TTL))
	return &Client{
		Get: func(ctx context.Context, key string) (work.Product, error) {
			var p work.Product
			err := node.TakeCtx(ctx, &p, key, func(any) (err error) {
				p, err = s.DB.Load(ctx, key)
				return err
			})
			return p, err
		},
		Invalidate: func(ctx context.Context, key string) error { return node.DelCtx(ctx, key) },
		Close:      func() {}, // go-zero keeps one pool for each address, for good
	}, nil
}

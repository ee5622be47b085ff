// Package contender puts levee, its peers and the floors behind one set of calls.
package contender

import (
	"context"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/zeromicro/go-zero/core/logx"

	"github.com/levee/levee"
	"github.com/levee/levee/bench/internal/probe"
	"github.com/levee/levee/bench/internal/work"
)

const (
	// TTL is long enough that nothing expires in a run.
	TTL = time.Hour
	// LocalTTL is the shortest time for which any contender trusts a local copy.
	LocalTTL = time.Minute
	// LocalSize is levee's default, which the others get too.
	LocalSize = 100_000
)

// Setup is what a measurement decides about a client.
type Setup struct {
	// Addr is that of Redis. Levee and sturdyc also run without one.
	Addr string
	// Cluster says that Addr is one node of a Redis Cluster.
	Cluster bool
	DB      *work.Database
	// LocalSize bounds the local tier, and zero switches it off.
	LocalSize int
	// Meter, if set, dials the connections. go-zero takes no dialer.
	Meter *probe.Meter

	// FleetMaxLoads and Filter are levee's, and no peer has their like.
	FleetMaxLoads int
	Filter        []work.Key
}

// A Client is one instance of a contender, with connections of its own.
type Client struct {
	// Get returns sql.ErrNoRows for an absent key.
	Get        func(ctx context.Context, key string) (work.Product, error)
	GetMany    func(ctx context.Context, keys []string) (map[string]work.Product, error)
	Invalidate func(ctx context.Context, key string) error
	Close      func()

	// Cache and Origin are set for levee alone.
	Cache  *levee.Cache[string, work.Product]
	Origin *levee.Origin
}

// A Contender opens clients.
type Contender struct {
	Name string
	Peer bool
	Open func(ctx context.Context, s Setup) (*Client, error)
}

// The contenders.
var (
	Levee = Contender{Name: "levee", Open: openLevee}

	CacheAside   = Contender{Name: "cache-aside", Peer: true, Open: openCacheAside}
	GoRedisCache = Contender{Name: "go-redis/cache", Peer: true, Open: openGoRedisCache}
	GoZero       = Contender{Name: "go-zero", Peer: true, Open: openGoZero}
	Sturdyc      = Contender{Name: "sturdyc", Peer: true, Open: openSturdyc}
	RueidisAside = Contender{Name: "rueidisaside", Peer: true, Open: openRueidisAside}

	Otter       = Contender{Name: "otter", Open: openOtter}
	OtterCoarse = Contender{Name: "otter-coarse", Open: openOtterCoarse}
	// PlainGet is cache-aside again, which on a hit is a GET and a decode. The gap
	// between the two shows the noise of a run.
	PlainGet     = Contender{Name: "plain-get", Open: openCacheAside}
	PipelinedGet = Contender{Name: "pipelined-get", Open: openPipelined}
	HMGet        = Contender{Name: "hmget", Open: openHMGet}
	// Publish has no Client: the one measurement that uses it drives it directly.
	Publish = Contender{Name: "publish"}
)

// Libraries are levee and its peers.
var Libraries = []Contender{Levee, CacheAside, GoRedisCache, GoZero, Sturdyc, RueidisAside}

// Floors do the least that a measured operation can.
var Floors = []Contender{Otter, OtterCoarse, PlainGet, PipelinedGet, HMGet, Publish}

// Quiet is every contender's logger, so that none pays for output.
var Quiet = slog.New(slog.DiscardHandler)

func init() {
	logging.Disable()
	logx.Disable()
}

func (s Setup) goRedis() redis.UniversalClient {
	options := &redis.UniversalOptions{Addrs: []string{s.Addr}, IsClusterMode: s.Cluster}
	if s.Meter != nil {
		options.Dialer = s.Meter.Dial
	}
	return redis.NewUniversalClient(options)
}

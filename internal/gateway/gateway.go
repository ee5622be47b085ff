// Package gateway is levee serve: caches that a config file describes, read over HTTP.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/errs"
)

// A gateway is a config at work.
type gateway struct {
	log        *slog.Logger
	store      *levee.Store // nil without Redis
	databases  map[string]*database
	caches     map[string]*cache
	followings []*following
	monitors   monitors

	running context.Context // ends when the gateway closes
	stop    context.CancelFunc
	workers sync.WaitGroup
}

type cache struct {
	*levee.Cache[string, value]
	config     *cacheConfig
	logFailure rate.Sometimes
	// largestValue is the size of the largest that recent batches have met.
	largestValue atomic.Int64
}

func newGateway(log *slog.Logger) *gateway {
	g := &gateway{log: log, databases: map[string]*database{}, caches: map[string]*cache{}}
	g.running, g.stop = context.WithCancel(context.Background())
	return g
}

// prepare returns a gateway whose queries all prepare, or every mistake that it finds. addCache is
// then called for each cache, and addFollower for each origin that is followed.
func prepare(ctx context.Context, cfg *config, log *slog.Logger, addCache func(*gateway, loader),
	addFollower func(*gateway, context.Context, *following) error,
) (*gateway, error) {
	g := newGateway(log)
	var loaders []loader
	cfg.whileValid(
		func() { g.openStore(cfg) },
		func() { g.openDatabases(cfg) },
		func() { g.followings = newFollowings(cfg) },
		func() { loaders = g.checkQueries(ctx, cfg) },
		func() { g.eachFollowing(ctx, (*following).learnColumns) },
		func() {
			for _, l := range loaders {
				addCache(g, l)
			}
		},
		func() {
			g.eachFollowing(ctx, func(f *following, ctx context.Context) error {
				f.advise(log)
				return addFollower(g, ctx, f)
			})
		},
	)
	if err := cfg.src.err(); err != nil {
		g.close()
		return nil, cmp.Or(ctx.Err(), err) // a check that was cut short has found no mistake
	}
	return g, nil
}

// open returns a gateway that is ready for requests.
func open(ctx context.Context, cfg *config, log *slog.Logger) (*gateway, error) {
	g, err := prepare(ctx, cfg, log, (*gateway).openCache, (*gateway).startFollower)
	if err != nil {
		return nil, err
	}
	g.monitors = g.newMonitors(cfg)
	for _, c := range g.caches {
		g.workers.Go(func() { g.warm(g.running, c) })
	}
	return g, nil
}

func (g *gateway) openStore(cfg *config) {
	if cfg.redisURL == "" {
		return
	}
	cfg.store.Logger = g.log
	var err error
	if g.store, err = levee.OpenStore(cfg.redisURL, cfg.store); err != nil {
		path := "redis"
		if _, ok := errors.AsType[*errs.Setting](err); !ok {
			path = "redis.url"
		}
		cfg.src.reportLibrary(path, err)
	}
}

func (g *gateway) openDatabases(cfg *config) {
	for _, o := range cfg.origins {
		o.Store, o.Logger = g.store, g.log
		if d := openDatabase(o, cfg.dir, cfg.src); d != nil {
			g.databases[o.Name] = d
		}
	}
}

// checkQueries returns a loader for each cache. All checks come before any cache is opened,
// so that they do not queue behind a filter's scan.
func (g *gateway) checkQueries(ctx context.Context, cfg *config) (loaders []loader) {
	for _, k := range cfg.caches {
		d := g.databases[k.origin]
		l := loader{cacheConfig: k, db: d, running: g.running}
		l.shape, l.keysShape = check{k, ctx, d}.all()
		if !k.key.declared && l.shape.parameters > 1 {
			g.log.Warn("levee: the one key is bound to each parameter of the query; if they are its parts, name them in key",
				"cache", k.Name, "parameters", l.shape.parameters)
		}
		loaders = append(loaders, l)
	}
	return loaders
}

// libraryConfig returns the cache's settings, with all that the gateway adds to them.
func (g *gateway) libraryConfig(l loader) levee.Config[string, value] {
	cfg := l.Config
	cfg.Store, cfg.Origin, cfg.Logger = g.store, l.db.origin, g.log
	cfg.ValidKey, cfg.Load, cfg.Codec = l.key.valid, l.load, bodyCodec{}
	if l.batch != nil {
		cfg.LoadMany, cfg.MaxBatch = l.loadMany, maxBatch
	}
	if l.tags != nil {
		cfg.Tags = l.tagsOf
	}
	if l.rules != nil && (cfg.SlideUpTo <= 0 || cfg.SlideUpTo > cfg.TTL) { // the library refuses any other only without a TTLFunc
		cfg.TTLFunc = l.speller.ttlFunc(l.cacheConfig, g.log)
	}
	if cfg.Filter != nil {
		cfg.Filter.Keys = l.keys
	}
	return cfg
}

func (g *gateway) openCache(l loader) {
	c, err := levee.New(g.libraryConfig(l))
	if err != nil {
		l.src.reportLibrary(l.path, err)
		return
	}
	g.caches[l.Name] = &cache{Cache: c, config: l.cacheConfig, logFailure: rate.Sometimes{Interval: 10 * time.Second}}
}

// tryCache has the library judge a cache's settings. The cache is not on the Store, and its
// filter scans nothing, so a running fleet does not notice it.
func (g *gateway) tryCache(l loader) {
	cfg := g.libraryConfig(l)
	if cfg.Store = nil; cfg.Filter != nil {
		cfg.Filter.Keys = func(context.Context) iter.Seq2[string, error] { return func(func(string, error) bool) {} }
	}
	cfg.Origin, cfg.Logger = nil, slog.New(slog.DiscardHandler)
	if c, err := levee.New(cfg); err != nil {
		l.src.reportLibrary(l.path, err)
	} else {
		_ = c.Close() // it has no error to give
	}
}

// warm runs beside the server, as readers need not wait for it.
func (g *gateway) warm(ctx context.Context, c *cache) {
	if err := c.Pin(ctx, c.config.pins...); err != nil && ctx.Err() == nil {
		g.log.Warn("levee: some pins did not load, and will be tried again", "cache", c.Name(), "error", err)
	}
	if !c.config.warmHot {
		return
	}
	if err := c.WarmHot(ctx); err != nil && ctx.Err() == nil {
		g.log.Warn("levee: the hot keys were not all warmed", "cache", c.Name(), "error", err)
	}
}

func (g *gateway) close() {
	g.stop()
	g.workers.Wait()
	g.monitors.close()
	for _, f := range g.followings {
		f.close()
	}
	for _, c := range g.caches {
		_ = c.Close() // it has no error to give
	}
	for _, d := range g.databases {
		d.close()
	}
	if g.store == nil {
		return
	}
	if err := g.store.Close(); err != nil {
		g.log.Error("levee: Redis was not closed cleanly; repeat any invalidation that was answered with 202", "error", err)
	}
}

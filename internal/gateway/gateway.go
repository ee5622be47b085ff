// Package gateway is levee serve: caches that a config file describes, read over HTTP.
package gateway

import (
	"context"
	"database/sql"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee/levee"
)

// A gateway is a config at work.
type gateway struct {
	log       *slog.Logger
	store     *levee.Store // nil without Redis
	databases map[string]*database
	caches    map[string]*cache
	monitors  monitors

	stop    context.CancelFunc
	workers sync.WaitGroup
}

type cache struct {
	*levee.Cache[string, []byte]
	config     *cacheConfig
	logFailure rate.Sometimes
}

// open returns a gateway whose queries all prepare, or every mistake that it finds.
func open(ctx context.Context, cfg *config, log *slog.Logger) (*gateway, error) {
	background, stop := context.WithCancel(context.Background())
	g := &gateway{log: log, databases: map[string]*database{}, caches: map[string]*cache{}, stop: stop}
	for _, step := range []func(){
		func() { g.openStore(cfg) },
		func() { g.openDatabases(cfg) },
		func() { g.openCaches(ctx, background, cfg) },
	} {
		if len(cfg.src.mistakes) == 0 {
			step()
		}
	}
	if err := cfg.src.err(); err != nil {
		g.close()
		return nil, err
	}
	g.monitors = g.newMonitors(cfg)
	for _, c := range g.caches {
		g.workers.Go(func() { g.warm(background, c) })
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
		if !libraryField.MatchString(err.Error()) {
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

func (g *gateway) openCaches(ctx, background context.Context, cfg *config) {
	// All checks come first, so that they do not queue behind a filter's scan.
	parameters := make([]int, len(cfg.caches))
	for i, k := range cfg.caches {
		parameters[i] = g.databases[k.origin].checkQueries(ctx, k, cfg.src)
	}
	if len(cfg.src.mistakes) > 0 {
		return
	}
	for i, k := range cfg.caches {
		d := g.databases[k.origin]
		k.Store, k.Origin, k.Logger, k.ValidKey = g.store, d.origin, g.log, k.validKey
		k.Load = func(ctx context.Context, key string) ([]byte, error) {
			var body []byte
			err := d.query(ctx, background, k.query, slices.Repeat([]any{key}, parameters[i]), func(rows *sql.Rows) (err error) {
				body, err = encodeRows(rows, d.dialect, k.manyRows)
				return err
			})
			return body, cfg.src.hide(err)
		}
		if k.Filter != nil {
			// A server goes on with a statement whose context has ended. So a scan that
			// the library gives up keeps its permit to its end, unless the gateway closes.
			k.Filter.Keys = func(context.Context) iter.Seq2[string, error] {
				return func(yield func(string, error) bool) {
					wanted := true
					err := d.scanKeys(background, k.keysQuery, func(key string) { wanted = wanted && yield(key, nil) })
					if err != nil && wanted {
						yield("", cfg.src.hide(err))
					}
				}
			}
		}
		c, err := levee.New(k.Config)
		if err != nil {
			cfg.src.reportLibrary(k.path, err)
			continue
		}
		g.caches[k.Name] = &cache{Cache: c, config: k, logFailure: rate.Sometimes{Interval: 10 * time.Second}}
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

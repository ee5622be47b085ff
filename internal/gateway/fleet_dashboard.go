package gateway

import (
	"cmp"
	"context"

	"github.com/levee/levee"
	"github.com/levee/levee/dashboard"
)

// A Fleet says whose dashboard to serve: that of a config file's Redis, or else of the one given.
type Fleet struct {
	File             string
	RedisURL, Prefix string
	HideKeys         bool
}

// Dashboard serves the dashboard of a fleet until ctx ends, with the gateway's rules for access.
// A file also gives the tokens, the certificate and the dashboard's settings.
func Dashboard(ctx context.Context, of Fleet, opts Options) (err error) {
	cfg := &config{src: &source{}, redisURL: of.RedisURL, store: levee.StoreConfig{Prefix: of.Prefix}}
	if of.File != "" {
		if cfg, err = readSections(of.File, "redis", "token", "read_token", "tls", "dashboard"); err != nil {
			return err
		}
		if len(cfg.src.mistakes) == 0 && cfg.redisURL == "" {
			cfg.src.report("redis", "is required, as that is where the fleet is")
		}
	}
	cfg.dashboard.Title = cmp.Or(cfg.dashboard.Title, "Fleet "+cmp.Or(cfg.store.Prefix, "levee"))
	listener, url, err := cfg.listen(opts)
	if err != nil {
		return err
	}
	defer listener.Close()

	g := newGateway(opts.Log)
	defer g.close()
	cfg.store.Logger = opts.Log
	if g.store, err = levee.OpenStore(cfg.redisURL, cfg.store); err != nil {
		return cfg.src.hide(err)
	}
	cfg.dashboard.Store, cfg.dashboard.HideKeys = g.store, cfg.dashboard.HideKeys || of.HideKeys
	g.monitors.dashboard = dashboard.NewFleet(cfg.dashboard)
	return g.serveOn(ctx, listener, url, cfg.tokens, opts)
}

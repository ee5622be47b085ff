package gateway

// This file is levee follow: the followers of a config file, without its caches.

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
)

// readFollowings is readSections for the origins that are followed.
func readFollowings(file string, sections ...string) (*config, []*following, error) {
	cfg, err := readSections(file, sections...)
	if err != nil {
		return nil, nil, err
	}
	for _, k := range cfg.caches {
		if k.origin == "" && len(cfg.origins) == 1 {
			k.origin = cfg.origins[0].Name
		}
	}
	var all []*following
	cfg.whileValid(cfg.crossCheck, func() {
		if all = newFollowings(cfg); all == nil && len(cfg.src.mistakes) == 0 {
			cfg.src.report("origins", "has none with follow: log or follow: outbox")
		}
	})
	return cfg, all, nil
}

// PrintSetup writes the SQL that an administrator must run before the file's origins can be followed.
func PrintSetup(ctx context.Context, file string, out io.Writer) error {
	cfg, all, err := readFollowings(file, "origins", "caches")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, followCheckTimeout)
	defer cancel()
	var text strings.Builder
	for _, f := range all {
		script, err := follow.Setup(ctx, f.config(nil, slog.New(slog.DiscardHandler), toNowhere))
		f.report(err)
		f.close()
		fmt.Fprintf(&text, "-- For the database of the origin %s.\n%s", f.Name, script)
		if script.Statements == nil {
			text.WriteString("-- There is no SQL to run.\n")
		}
	}
	if err := cfg.src.err(); err != nil {
		return err
	}
	_, err = io.WriteString(out, text.String())
	return err
}

// Follow runs the followers that a config file describes until ctx ends. If opts.Listen is set,
// it serves their metrics there.
func Follow(ctx context.Context, file string, opts Options) error {
	sections := []string{"origins", "caches", "redis"}
	if opts.Listen != "" {
		sections = append(sections, "token", "read_token", "tls")
	}
	cfg, all, err := readFollowings(file, sections...)
	if err != nil {
		return err
	}
	g := newGateway(opts.Log)
	g.followings = all
	defer g.close()
	if len(cfg.src.mistakes) == 0 && cfg.redisURL == "" {
		cfg.src.report("redis", "is required, as that is how the caches are reached")
	}
	cfg.whileValid(
		func() { g.openStore(cfg) },
		func() { g.eachFollowing(ctx, (*following).learnColumns) },
		func() {
			g.eachFollowing(ctx, func(f *following, ctx context.Context) error { return f.start(ctx, g.store, g.log, g.toWriter) })
		},
	)
	if err := cfg.src.err(); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	if opts.Listen == "" {
		opts.Ready("")
		<-ctx.Done()
		return nil
	}
	return g.serveMetrics(ctx, cfg, opts)
}

func (g *gateway) toWriter(k *cacheConfig) target {
	w, err := levee.NewWriter[string](g.store, k.Name)
	if err != nil {
		panic(err) // the name has been checked, and the Store is open
	}
	return target{w, g.store}
}

// serveMetrics has the routes of a gateway without caches, and so its rules for access.
func (g *gateway) serveMetrics(ctx context.Context, cfg *config, opts Options) error {
	listener, url, err := cfg.listen(opts)
	if err != nil {
		return err
	}
	defer listener.Close()
	g.monitors = g.newMonitors(cfg)
	return g.serveOn(ctx, listener, url, cfg.tokens, opts)
}

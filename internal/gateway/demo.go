package gateway

import (
	"context"
	_ "embed" // for the config
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/levee/levee/internal/drill/orders"
	"github.com/levee/levee/internal/embedded"
)

//go:embed demo.yaml
var demoConfig []byte

const (
	demoCache = "order-total"
	demoRows  = 20_000
)

// Demo is Serve over the drills' orders in a temporary SQLite file, with an embedded
// Redis and some traffic of its own.
func Demo(ctx context.Context, opts Options) error { return demo(ctx, opts, demoRows) }

func demo(ctx context.Context, opts Options, rows int) error {
	dir, err := os.MkdirTemp("", "levee-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	table := orders.Table{Source: orders.Source{File: filepath.Join(dir, "orders.db")}, Name: "orders", Rows: rows}
	client, err := table.Open()
	if err != nil {
		return err
	}
	if err := errors.Join(client.Create(ctx), client.Close()); err != nil {
		return err
	}
	redis, stop, err := embedded.StartRedis()
	if err != nil {
		return err
	}
	defer stop()

	cfg, err := parseConfig(filepath.Join(dir, "demo.yaml"), demoConfig, func(string) (string, bool) { return redis, true })
	if err != nil {
		return err
	}
	if opts.NoTraffic {
		return serve(ctx, cfg, opts, func(context.Context, *gateway) {})
	}
	cfg.dashboard.Note = "This demo makes about 120 reads a second of its own, and some writes. Start it with --no-traffic to see only yours."
	return serve(ctx, cfg, opts, func(ctx context.Context, g *gateway) {
		demoTraffic(ctx, g.caches[demoCache], table.Users())
	})
}

// demoTraffic reads in a slow swell, mostly of a few users, and writes now and then.
// What becomes of each call shows on the dashboard, so results are dropped.
func demoTraffic(ctx context.Context, c *cache, users int) {
	const step, swell = 100 * time.Millisecond, 40 * time.Second
	var calls sync.WaitGroup
	defer calls.Wait()
	popular := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.6, 2, uint64(users-1))
	for began, tick := time.Now(), time.Tick(step); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		for range 12 + int(8*math.Sin(2*math.Pi*time.Since(began).Seconds()/swell.Seconds())) {
			key := orders.User(int(popular.Uint64()))
			switch roll := rand.IntN(100); {
			case roll == 0:
				calls.Go(func() { _ = c.Invalidate(ctx, key) })
				continue
			case roll < 10:
				key = orders.User(users + rand.IntN(1_000_000))
			}
			calls.Go(func() { _, _ = c.Get(ctx, key) })
		}
	}
}

package drill

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/drill/orders"
	"github.com/levee/levee/zklock"
)

type leveeConfig = levee.Config[string, orders.Cents]

// A setting turns a protection on or off.
type setting func(context.Context, *worker, *leveeConfig) error

// seatsSettle is how long a new fleet takes to hand out its whole budget.
const seatsSettle = 2 * time.Second

// warmUpLimit bounds WarmHot, which makes one query for each key.
const warmUpLimit = 8 * time.Second

var quiet = slog.New(slog.DiscardHandler)

func (w *worker) newStore() (*levee.Store, error) {
	return levee.NewStore(w.redis, levee.StoreConfig{Prefix: w.Prefix, Timeout: redisTimeout, Logger: quiet})
}

func leveeWith(settings ...setting) func(context.Context, *worker) (cache, error) {
	return func(ctx context.Context, w *worker) (cache, error) {
		store, err := w.newStore()
		if err != nil {
			return nil, err
		}
		cfg := leveeConfig{Name: "order-total", Load: w.load, Store: store, TTL: w.scenario.ttl, Logger: quiet}
		for _, apply := range settings {
			if err := apply(ctx, w, &cfg); err != nil {
				return nil, err
			}
		}
		c, err := levee.New(cfg)
		if err != nil {
			return nil, err
		}
		if w.scenario.checksWrites {
			if w.markers, err = openMarkers(ctx, w, store); err != nil {
				return nil, err
			}
		}
		return leveeCache{c}, c.WaitSynced(ctx)
	}
}

// then adds what a service does with its cache before it takes traffic.
func then(open func(context.Context, *worker) (cache, error), start func(context.Context, leveeCache) error) func(context.Context, *worker) (cache, error) {
	return func(ctx context.Context, w *worker) (cache, error) {
		c, err := open(ctx, w)
		if err != nil {
			return nil, err
		}
		return c, start(ctx, c.(leveeCache))
	}
}

func pinFirstUser(ctx context.Context, c leveeCache) error {
	return retry(ctx, func() error { return c.Pin(ctx, orders.User(0)) })
}

// warmHotKeys gives up on a slow database as a service would, and the row shows what stayed cold.
func warmHotKeys(ctx context.Context, c leveeCache) error {
	ctx, cancel := context.WithTimeout(ctx, warmUpLimit)
	defer cancel()
	err := c.WarmHot(ctx)
	if _, someFailed := errors.AsType[*levee.BatchError[string]](err); someFailed {
		return nil
	}
	return err
}

// fleetBudget waits until the whole fleet has joined, since a drill is about one that is already
// running. It does not wait for a permit, which an idle process may not have.
func fleetBudget(ctx context.Context, w *worker, cfg *leveeConfig) (err error) {
	cfg.Origin, err = levee.NewOrigin(levee.OriginConfig{Name: "orders", FleetMaxLoads: w.Budget, Store: cfg.Store, Logger: quiet})
	if err != nil {
		return err
	}
	cfg.Origin.LimitPool(w.reader.DB)
	sleep(ctx, seatsSettle)
	return retry(ctx, func() error {
		if joined := cfg.Origin.Stats().Processes; joined != w.Procs {
			return fmt.Errorf("the budget is shared by %d of %d processes", joined, w.Procs)
		}
		return nil
	})
}

func lockInZooKeeper(ctx context.Context, w *worker, cfg *leveeConfig) error {
	locker, err := zklock.Open(zklock.Config{Servers: []string{w.ZooKeeper}, Root: "/" + w.Prefix, Logger: quiet})
	if err != nil {
		return err
	}
	cfg.Locker = locker
	// levee would go on without a lock that does not work, and the row would not show it.
	return retry(ctx, func() error {
		unlock, err := locker.Lock(ctx, "probe")
		if err == nil {
			unlock()
		}
		return err
	})
}

type leveeCache struct {
	*levee.Cache[string, orders.Cents]
}

func (c leveeCache) get(ctx context.Context, user string) (answer, error) {
	result, err := c.Lookup(ctx, user)
	return answer{total: result.Value, stale: result.Stale, local: err == nil && result.Source == levee.FromLocal}, err
}

func (c leveeCache) set(ctx context.Context, user string, total orders.Cents) error {
	return c.Set(ctx, user, total)
}

func (c leveeCache) invalidate(ctx context.Context, user string) error {
	if err := c.Invalidate(ctx, user); !errors.Is(err, levee.ErrDeferred) {
		return err
	}
	return nil
}

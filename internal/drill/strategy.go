package drill

import (
	"context"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/drill/orders"
)

// A strategy is one way to put a cache in front of worker.load.
type strategy struct {
	name           string
	needsZooKeeper bool
	open           func(context.Context, *worker) (cache, error)
}

// A cache holds users' totals.
type cache interface {
	get(ctx context.Context, user string) (answer, error)
	set(ctx context.Context, user string, total orders.Cents) error
	invalidate(ctx context.Context, user string) error
}

type answer struct {
	total orders.Cents
	stale bool
}

// staleWindow outlasts every scenario.
const staleWindow = time.Minute

// These use Redis directly.
var (
	unprotected = strategy{name: "none", open: asideWith(aside{})}
	localLock   = strategy{name: "local-lock", open: asideWith(aside{lock: true})}
	jittered    = strategy{name: "jitter", open: asideWith(aside{jitter: true})}
)

// These use levee with one protection each.
var (
	leaseOnly     = strategy{name: "lease", open: leveeWith(bare)}
	staleCopy     = strategy{name: "stale", open: leveeWith(bare, serveStale)}
	budgetOnly    = strategy{name: "budget", open: leveeWith(bare, fleetBudget)}
	zooKeeperLock = strategy{name: "zookeeper", open: leveeWith(bare, lockInZooKeeper), needsZooKeeper: true}
)

// recommended is the set-up of the README.
var recommended = strategy{name: "levee", open: leveeWith(serveStale, fleetBudget)}

// bare switches off the protections that are on by default, bar the lease.
func bare(_ context.Context, _ *worker, cfg *leveeConfig) error {
	cfg.Jitter, cfg.RefreshAhead = levee.Off, levee.Off
	return nil
}

func serveStale(_ context.Context, _ *worker, cfg *leveeConfig) error {
	cfg.StaleWhileRevalidate, cfg.StaleIfError = staleWindow, staleWindow
	return nil
}

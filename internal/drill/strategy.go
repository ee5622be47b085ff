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
	follows        bool // the database must be set up for that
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
	local bool // from the process's own memory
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
	refreshAhead  = strategy{name: "refresh-ahead", open: leveeWith(bare, refreshEarly)}
	pinned        = strategy{name: "pinned", open: then(leveeWith(bare), pinFirstUser)}
	notFoundOnly  = strategy{name: "not-found", open: leveeWith(bare)}
	keyRuleOnly   = strategy{name: "key-rule", open: leveeWith(bare, forgetNotFounds, keyRule)}
	filterOnly    = strategy{name: "filter", open: leveeWith(bare, forgetNotFounds, filterUsers)}
)

// recommended is the set-up of the README.
var recommended = strategy{name: "levee", open: leveeWith(serveStale, fleetBudget)}

// These add to recommended what only some services can use.
var (
	guarded = strategy{name: "levee", open: leveeWith(serveStale, fleetBudget, keyRule, filterUsers)}
	warmHot = strategy{name: "warm-hot", open: then(recommended.open, warmHotKeys)}
)

// bare switches off the protections that are on by default, bar the lease and cached not-founds.
func bare(_ context.Context, _ *worker, cfg *leveeConfig) error {
	cfg.Jitter, cfg.RefreshAhead = levee.Off, levee.Off
	return nil
}

func serveStale(_ context.Context, _ *worker, cfg *leveeConfig) error {
	cfg.StaleWhileRevalidate, cfg.StaleIfError = staleWindow, staleWindow
	return nil
}

// refreshEarly widens the default window, which at a drill's short TTL is hardly longer than a load.
func refreshEarly(_ context.Context, _ *worker, cfg *leveeConfig) error {
	cfg.RefreshAhead = 0.5
	return nil
}

func forgetNotFounds(_ context.Context, _ *worker, cfg *leveeConfig) error {
	cfg.NotFoundTTL = levee.Off
	return nil
}

func keyRule(_ context.Context, _ *worker, cfg *leveeConfig) error {
	cfg.ValidKey = orders.IsUser
	return nil
}

func filterUsers(_ context.Context, w *worker, cfg *leveeConfig) error {
	cfg.Filter = &levee.Filter[string]{Keys: w.scan, Expected: w.Table.Users()}
	return nil
}

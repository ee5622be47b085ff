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
	about          string // one line, for a reader who has no manual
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
	unprotected = strategy{
		name: "none", open: asideWith(aside{}),
		about: "Cache-aside by hand: read Redis, and on a miss or a Redis failure query the database.",
	}
	localLock = strategy{
		name: "local-lock", open: asideWith(aside{lock: true}),
		about: "Cache-aside by hand, with a lock for each key in each process.",
	}
	jittered = strategy{
		name: "jitter", open: asideWith(aside{jitter: true}),
		about: "Cache-aside by hand, with TTLs spread from half to one and a half times their length.",
	}
)

// These use levee with one protection each.
var (
	leaseOnly = strategy{
		name: "lease", open: leveeWith(bare),
		about: "levee with only its lease: one process loads a key, and the others wait.",
	}
	staleCopy = strategy{
		name: "stale", open: leveeWith(bare, serveStale),
		about: "The lease, and expired copies served for up to a minute while a load runs or fails.",
	}
	budgetOnly = strategy{
		name: "budget", open: leveeWith(bare, fleetBudget),
		about: "The lease, and a limit on loads at once in the whole fleet. Reads beyond it wait or are shed.",
	}
	zooKeeperLock = strategy{
		name: "zookeeper", open: leveeWith(bare, lockInZooKeeper), needsZooKeeper: true,
		about: "The lease, and a lock in ZooKeeper around each load.",
	}
	refreshAhead = strategy{
		name: "refresh-ahead", open: leveeWith(bare, refreshEarly),
		about: "The lease, and a reload in the background when a key is read in the second half of its TTL.",
	}
	pinned = strategy{
		name: "pinned", open: then(leveeWith(bare), pinFirstUser),
		about: "The lease, and the key pinned in every process, so that it is reloaded without a read.",
	}
	notFoundOnly = strategy{
		name: "not-found", open: leveeWith(bare),
		about: "The lease, and each not-found cached for 30 s.",
	}
	keyRuleOnly = strategy{
		name: "key-rule", open: leveeWith(bare, forgetNotFounds, keyRule),
		about: "The lease, and malformed keys refused without a query. No not-found is cached.",
	}
	filterOnly = strategy{
		name: "filter", open: leveeWith(bare, forgetNotFounds, filterUsers),
		about: "The lease, and a Bloom filter of the users who exist. No not-found is cached.",
	}
)

// recommended is the set-up of the README.
var recommended = strategy{
	name: "levee", open: leveeWith(serveStale, fleetBudget),
	about: "levee as recommended: a lease, jitter, early refresh, stale copies and a limit on the fleet's loads.",
}

// These add to recommended what only some services can use.
var (
	guarded = strategy{
		name: "levee", open: leveeWith(serveStale, fleetBudget, keyRule, filterUsers),
		about: "levee as recommended, with cached not-founds, a rule for keys and a Bloom filter of the users.",
	}
	warmHot = strategy{
		name: "warm-hot", open: then(recommended.open, warmHotKeys),
		about: "levee as recommended, which loads the last fleet's hot keys before it takes traffic.",
	}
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

package drill

import (
	"context"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
	"github.com/levee/levee/follow/binlog"
	"github.com/levee/levee/follow/outbox"
	"github.com/levee/levee/internal/drill/orders"
)

// These differ only in the follower.
var (
	unfollowed = strategy{
		name: "unfollowed", open: guarded.open,
		about: "levee with a Bloom filter of the users. It hears only of writes that call Invalidate.",
	}
	followed = strategy{
		name: "levee", open: leveeWith(followOrders, serveStale, fleetBudget, keyRule, filterUsers), follows: true,
		about: "levee with a Bloom filter of the users, and a follower that invalidates what the database changes.",
	}
)

// followConfig reads the binlog of a server, and the outbox of the embedded database.
func followConfig(admin *orders.Client, table orders.Table, cache follow.Cache[string]) follow.Config {
	cfg := follow.Config{
		Name: "drill", Source: outbox.SQLite(outbox.Config{DB: admin.DB}), Logger: quiet,
		Rules: []follow.Rule{follow.Keys(cache, table.Name, "user_code")},
	}
	if table.Source.URL != "" {
		cfg.Source = binlog.New(binlog.Config{URL: table.Source.URL})
	}
	return cfg
}

// setUpFollowing does an administrator's part.
func setUpFollowing(ctx context.Context, table orders.Table) error {
	return asAdmin(ctx, table, func(admin *orders.Client) error {
		script, err := follow.Setup(ctx, followConfig(admin, table, new(levee.Writer[string])))
		for i := 0; err == nil && i < len(script.Statements); i++ {
			_, err = admin.ExecContext(ctx, script.Statements[i])
		}
		return err
	})
}

// followOrders runs a follower in every worker, as a fleet would. It comes before the cache, so
// that its first InvalidateAll does not cost a second scan.
func followOrders(ctx context.Context, w *worker, cfg *leveeConfig) error {
	admin, err := w.AdminTable.Open()
	if err != nil {
		return err
	}
	writer, err := levee.NewWriter[string](cfg.Store, cfg.Name)
	if err != nil {
		return err
	}
	following := followConfig(admin, w.AdminTable, writer)
	following.Store = cfg.Store
	if w.follower, err = follow.Start(ctx, following); err != nil {
		return err
	}
	return w.catchUp(ctx)
}

// catchUp waits for the follower, if there is one.
func (w *worker) catchUp(ctx context.Context) error {
	if w.follower == nil {
		return nil
	}
	return w.follower.WaitCaughtUp(ctx)
}

package compat

import (
	"database/sql"
	"log/slog"
	"path/filepath"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
	"github.com/levee/levee/follow/outbox"
)

// A follower serves released processes, which know nothing of it. A table in SQLite mirrors the rows' keys.
func isReachedByAFollower(t *testing.T, released build) {
	f := newFleet(t)
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "rows.db")+"?_pragma=busy_timeout(10000)")
	must(t, err)
	defer db.Close()
	execute := func(statement string, args ...any) {
		_, err := db.ExecContext(t.Context(), statement, args...)
		must(t, err)
	}
	execute("CREATE TABLE rows (key text)")

	store := f.openStore(f.redis.URL())
	writer, err := levee.NewWriter[string](store, "shop rows")
	must(t, err)
	cfg := follow.Config{
		Name: "shop", Store: store, Source: outbox.SQLite(outbox.Config{DB: db}), Logger: slog.New(slog.DiscardHandler),
		Rules: []follow.Rule{follow.Keys(writer, "rows", "key")},
	}
	script, err := follow.Setup(t.Context(), cfg)
	must(t, err)
	execute(script.String())

	keys := f.db.insert("present", 1)
	reader := f.start(released)
	reader.get(keys[0])
	missed := f.db.write(keys[0])
	follower, err := follow.Start(t.Context(), cfg)
	must(t, err)
	defer follower.Close()
	must(t, follower.WaitCaughtUp(t.Context()))
	reader.awaitRow(missed) // by the first InvalidateAll

	clears, changed := follower.Stats().Clears, f.db.write(keys[0])
	execute("INSERT INTO rows VALUES (?)", keys[0])
	reader.awaitRow(changed)
	equal(t, "calls of InvalidateAll", follower.Stats().Clears, clears)
}

package orders_test

import (
	"database/sql"
	"errors"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/levee/levee/internal/drill/orders"
	"github.com/levee/levee/internal/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, table orders.Table) *orders.Client {
	t.Helper()
	client, err := table.Open()
	must(t, err)
	t.Cleanup(func() { must(t, client.Close()) })
	return client
}

func TestOnlyCodesThatUserMakesAreWellFormed(t *testing.T) {
	for code, want := range map[string]bool{
		"u0": true, "u1000000": true, "": false, "u": false, "7": false, "u07": false, "u-1": false, "u+1": false, "u1 ": false, "guest-1": false,
	} {
		if got := orders.IsUser(code); got != want {
			t.Errorf("IsUser(%q) = %v", code, got)
		}
	}
}

func TestSQLite(t *testing.T) {
	gate, err := orders.StartGate(testserver.MaxConnections)
	must(t, err)
	t.Cleanup(func() { must(t, gate.Close()) })
	file := filepath.Join(t.TempDir(), "odd ?#% name.db")
	testDatabase(t, orders.Source{File: file}, orders.Source{File: file, Gate: gate.Addr()}, "too many connections")
}

func TestMySQL(t *testing.T) {
	db := testserver.MySQL(t)
	testDatabase(t, orders.Source{URL: db.AdminURL()}, orders.Source{URL: db.URL()}, "max_user_connections")
}

func TestPostgres(t *testing.T) {
	db := testserver.Postgres(t)
	testDatabase(t, orders.Source{URL: db.AdminURL()}, orders.Source{URL: db.URL()}, "too many connections")
}

func testDatabase(t *testing.T, adminSource, appSource orders.Source, refusal string) {
	ctx := t.Context()
	table := orders.Table{Source: adminSource, Name: "orders", Rows: 4321}
	admin := open(t, table)
	must(t, admin.Create(ctx))
	table.Source = appSource
	app, want := open(t, table), table.Totals()

	t.Run("totals follow an added order and a reset", func(t *testing.T) {
		must(t, admin.Add(ctx, 0, "u7", 105))
		if got, err := app.Total(ctx, "u7", 0); got != want["u7"]+105 || err != nil {
			t.Errorf("total = %v, %v; want %v", got, err, want["u7"]+105)
		}
		must(t, admin.Reset(ctx))
		if got, err := app.Totals(ctx); !maps.Equal(got, want) || len(got) != table.Users() {
			t.Errorf("the database's %d totals differ from the %d computed ones; error %v", len(got), len(want), err)
		}
	})
	t.Run("a user without orders is not found", func(t *testing.T) {
		for _, user := range []string{"u2000", "u1' OR '1'='1", "?"} {
			if _, err := app.Total(ctx, user, 0); !errors.Is(err, sql.ErrNoRows) {
				t.Errorf("Total(%q): %v", user, err)
			}
		}
	})
	t.Run("the limit spans pools and spares the admin", func(t *testing.T) {
		for range testserver.MaxConnections {
			conn, err := app.Conn(ctx)
			must(t, err)
			defer conn.Close()
		}
		if err := open(t, table).PingContext(ctx); err == nil || !strings.Contains(err.Error(), refusal) {
			t.Errorf("one connection too many: %v", err)
		}
		must(t, admin.Drop(ctx))
	})
}

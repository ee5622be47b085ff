// Package testserver gives a test real servers of its own, which end with it.
//
// Under -short the test is skipped. Otherwise a server that is missing or does
// not start fails it, so that a green run has tested everything.
package testserver

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/levee/levee/internal/scratch"
)

// MaxConnections is how many connections the account of a database's URL may hold.
const MaxConnections = 5

func start[S io.Closer](t testing.TB, open func(context.Context) (S, error)) S {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a real server")
	}
	server, err := open(context.Background())
	if errors.Is(err, scratch.ErrNotInstalled) {
		t.Fatalf("%v: run scripts/test, which installs it, or go test -short", err)
	}
	check(t, err)
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Errorf("closing a test server: %v", err)
		}
	})
	return server
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("test server: %v", err)
	}
}

// TCPProxy stands between a client and a server, and spoils their connections on demand.
type TCPProxy = scratch.Proxy

// Proxy starts a proxy in front of targetAddr.
func Proxy(t testing.TB, targetAddr string) *TCPProxy {
	t.Helper()
	return start(t, func(context.Context) (*TCPProxy, error) { return scratch.StartProxy(targetAddr) })
}

// MySQL starts MariaDB or MySQL, with further arguments.
func MySQL(t testing.TB, args ...string) *scratch.Database {
	t.Helper()
	return start(t, func(ctx context.Context) (*scratch.Database, error) {
		return scratch.StartMySQL(ctx, MaxConnections, args...)
	})
}

// Postgres starts PostgreSQL, with further arguments.
func Postgres(t testing.TB, args ...string) *scratch.Database {
	t.Helper()
	return start(t, func(ctx context.Context) (*scratch.Database, error) {
		return scratch.StartPostgres(ctx, MaxConnections, args...)
	})
}

// PgBouncer starts PgBouncer in front of postgres. mode is "session" or "transaction".
func PgBouncer(t testing.TB, postgres *scratch.Database, mode string) *scratch.Database {
	t.Helper()
	return start(t, func(ctx context.Context) (*scratch.Database, error) {
		return scratch.StartPgBouncer(ctx, postgres, mode, MaxConnections)
	})
}

// ZooKeeperServer is a single ZooKeeper server.
type ZooKeeperServer struct {
	*scratch.ZooKeeper
	t testing.TB
}

// ZooKeeper starts a server whose sessions may last from 1 to 10 s.
func ZooKeeper(t testing.TB) *ZooKeeperServer {
	t.Helper()
	return &ZooKeeperServer{start(t, scratch.StartZooKeeper), t}
}

// Restart kills the server if it runs, and starts it on the same port and data.
func (z *ZooKeeperServer) Restart() {
	z.t.Helper()
	check(z.t, z.ZooKeeper.Restart(context.Background()))
}

package checker

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/scratch"
	"github.com/levee/levee/internal/testserver"
)

// A server is the Redis of a run. What it starts ends with the test.
type server interface {
	// connect returns a Store that goes through new proxies.
	connect(levee.StoreConfig) (links, *levee.Store, error)
	// masters are for the checker's own commands, and go through no process's proxy.
	masters() []*redis.Client

	Freeze() error
	Thaw() error
	// save takes the snapshot from which the next restart begins.
	save() error
	// restart is a crash and a start, with no data unless save has come before.
	restart() error
}

// A realServer is a redis-server process.
type realServer struct {
	*scratch.Redis
	t   *testing.T
	dir string
}

func newRealServer(t *testing.T, redis *testserver.RedisServer) *realServer {
	s := &realServer{Redis: redis.Redis, t: t}
	config, err := s.Client().ConfigGet(t.Context(), "dir").Result()
	must(t, err)
	s.dir = config["dir"]
	return s
}

func (s *realServer) newProxy() *scratch.Proxy { return testserver.Proxy(s.t, s.Addr()) }

func (s *realServer) connect(cfg levee.StoreConfig) (links, *levee.Store, error) {
	proxy := s.newProxy()
	store, err := levee.OpenStore(proxy.URL(), cfg)
	return links{proxy}, store, err
}

func (s *realServer) masters() []*redis.Client { return []*redis.Client{s.Client()} }

func (s *realServer) save() error { return s.Client().Save(context.Background()).Err() }

func (s *realServer) restart() error {
	if err := s.Restart(context.Background()); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Join(s.dir, "dump.rdb"))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

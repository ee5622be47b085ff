package zklock_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/levee/levee/internal/testserver"
	"github.com/levee/levee/zklock"
)

func TestMain(m *testing.M) { testserver.Main(m) }

const (
	root        = "/apps/levee"
	longSession = 10 * time.Second // so that no node goes by expiry in a test that is not about it
)

var quiet = slog.New(slog.DiscardHandler)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// A rig is a server, and a client of its own to look at the nodes.
type rig struct {
	t       *testing.T
	server  *testserver.ZooKeeperServer
	witness *zk.Conn
}

func newRig(t *testing.T) rig {
	t.Helper()
	server := testserver.ZooKeeper(t)
	witness, events, err := zk.Connect([]string{server.Addr()}, longSession,
		zk.WithLogger(slog.NewLogLogger(quiet.Handler(), slog.LevelDebug)))
	must(t, err)
	t.Cleanup(func() {
		witness.Close()
		for range events {
		}
	})
	return rig{t, server, witness}
}

// open returns a Locker that is connected, and has made the root.
func (r rig) open(addr string, session time.Duration) *zklock.Locker {
	r.t.Helper()
	locker, err := zklock.Open(zklock.Config{Servers: []string{addr}, Root: root, SessionTimeout: session, Logger: quiet})
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, locker.Close()) })
	r.awaitWorking(locker)
	return locker
}

func (r rig) awaitWorking(locker *zklock.Locker) {
	r.t.Helper()
	eventually(r.t, "a lock is granted", func() bool {
		unlock, err := locker.Lock(r.t.Context(), "probe")
		if err == nil {
			unlock()
		}
		return err == nil
	})
	eventually(r.t, "the probe has gone", func() bool {
		exists, _, err := r.witness.Exists(root + "/lock-probe")
		return err == nil && !exists
	})
}

func (r rig) lock(locker *zklock.Locker, name string) (unlock func()) {
	r.t.Helper()
	unlock, err := locker.Lock(r.t.Context(), name)
	must(r.t, err)
	return unlock
}

// lockLater reports the outcome of a Lock of "k", which it releases at once.
func lockLater(ctx context.Context, locker *zklock.Locker) <-chan error {
	result := make(chan error, 1)
	go func() {
		unlock, err := locker.Lock(ctx, "k")
		if err == nil {
			unlock()
		}
		result <- err
	}()
	return result
}

func (r rig) awaitChildren(node string, n int) {
	r.t.Helper()
	eventually(r.t, node+" has the expected children", func() bool {
		children, _, err := r.witness.Children(node)
		return err == nil && len(children) == n
	})
}

func (r rig) awaitLine(n int) { r.t.Helper(); r.awaitChildren(root+"/lock-k", n) }
func (r rig) awaitNoNodes()   { r.t.Helper(); r.awaitChildren(root, 0) }

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func TestOneHolderAtATime(t *testing.T) {
	r := newRig(t)
	var holders, turns atomic.Int32
	var running sync.WaitGroup
	for _, locker := range []*zklock.Locker{r.open(r.server.Addr(), longSession), r.open(r.server.Addr(), longSession)} {
		for range 20 {
			running.Go(func() {
				unlock, err := locker.Lock(t.Context(), "k")
				if err != nil {
					t.Error(err)
					return
				}
				defer unlock()
				if holders.Add(1) > 1 {
					t.Error("two holders at once")
				}
				_, _, _ = r.witness.Exists(root) // a round trip, in which another could get in
				holders.Add(-1)
				turns.Add(1)
			})
		}
	}
	running.Wait()
	if turns.Load() != 40 {
		t.Errorf("%d turns, want 40", turns.Load())
	}
	r.awaitNoNodes()
}

func TestAnyTextNamesALockOfItsOwn(t *testing.T) {
	r := newRig(t)
	locker := r.open(r.server.Addr(), longSession)
	names := []string{"", ".", "..", "a/b", "a%2Fb", "a/../b", "/", "\x00\xff", "缓存", strings.Repeat("/", 2048)}
	for _, name := range names {
		defer r.lock(locker, name)()
	}
	r.awaitChildren(root, len(names))
}

func TestWaiterThatGivesUpLetsNobodyJumpTheLine(t *testing.T) {
	r := newRig(t)
	locker := r.open(r.server.Addr(), longSession)
	unlock := r.lock(locker, "k")
	ctx, cancel := context.WithCancel(t.Context())
	second := lockLater(ctx, locker)
	r.awaitLine(2)
	third := lockLater(t.Context(), locker)
	r.awaitLine(3)

	cancel()
	wantError(t, <-second, context.Canceled)
	r.awaitLine(2)
	select {
	case err := <-third:
		t.Fatalf("the third returned %v while the first held the lock", err)
	case <-time.After(100 * time.Millisecond):
	}
	unlock()
	unlock()
	must(t, <-third)
	r.awaitNoNodes()
}

func TestCloseReleasesLocksAndEndsWaits(t *testing.T) {
	r := newRig(t)
	closing, other := r.open(r.server.Addr(), longSession), r.open(r.server.Addr(), longSession)
	r.lock(closing, "k")
	own := lockLater(t.Context(), closing)
	r.awaitLine(2)
	others := lockLater(t.Context(), other)
	r.awaitLine(3)

	must(t, closing.Close())
	wantError(t, <-own, zklock.ErrUnavailable)
	wantError(t, <-lockLater(t.Context(), closing), zklock.ErrUnavailable)
	must(t, <-others)
}

func TestWrongConfigNamesItsField(t *testing.T) {
	servers := []string{"127.0.0.1"}
	for _, c := range []struct {
		field string
		cfg   zklock.Config
	}{
		{"Servers", zklock.Config{}},
		{"Servers", zklock.Config{Servers: []string{""}}},
		{"Root", zklock.Config{Servers: servers, Root: "levee"}},
		{"Root", zklock.Config{Servers: servers, Root: "/levee/"}},
		{"SessionTimeout", zklock.Config{Servers: servers, SessionTimeout: 5}},
	} {
		if _, err := zklock.Open(c.cfg); err == nil || !strings.Contains(err.Error(), c.field) {
			t.Errorf("Open(%+v) = %v, want an error about %s", c.cfg, err, c.field)
		}
	}
}

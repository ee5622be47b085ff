package zklock_test

import (
	"context"
	"testing"
	"time"

	"github.com/levee/levee"
)

func (r rig) newCache(load func(context.Context, string) (string, error)) *levee.Cache[string, string] {
	r.t.Helper()
	cache, err := levee.New(levee.Config[string, string]{
		Name: "c", TTL: time.Minute, Load: load, Locker: r.open(r.server.Addr(), longSession), Logger: quiet,
	})
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, cache.Close()) })
	return cache
}

func TestCacheLoadsUnderTheLockAndWithoutItWhenZooKeeperIsDown(t *testing.T) {
	r := newRig(t)
	cache := r.newCache(func(_ context.Context, key string) (string, error) {
		if key == "up" {
			if locks, _, err := r.witness.Children(root); len(locks) != 1 {
				t.Errorf("locks during the load: %v, %v", locks, err)
			}
		}
		return key, nil
	})
	read := func(key string) {
		t.Helper()
		if got, err := cache.Get(t.Context(), key); got != key || err != nil {
			t.Errorf("Get(%q) = %q, %v", key, got, err)
		}
	}
	read("up")
	r.awaitNoNodes()
	r.server.Kill()
	read("down")
}

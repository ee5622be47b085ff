// Package leveetest runs several [levee.Store]s on one Redis in memory, each as if it were a
// process of its own. It uses no socket, so it works under testing/synctest, where a test can
// sleep through a TTL and wait for a write to arrive everywhere:
//
//	synctest.Test(t, func(t *testing.T) {
//		redis := leveetest.NewRedis(t)
//		a := newService(t, redis.NewStore(levee.StoreConfig{}))
//		b := newService(t, redis.NewStore(levee.StoreConfig{}))
//
//		a.Rename(7, "Lamp")
//		synctest.Wait() // b has now heard of it
//
//		redis.Cut()
//		// Reads go to the database, and writes are deferred.
//		redis.Restore()
//	})
//
// Make the Redis inside the bubble, and close your caches and Origins before it ends.
// The server is miniredis: one node that never evicts. Each Store's heartbeat runs scripts on it,
// so a minute of sleep takes a noticeable time. Test with TTLs of seconds or minutes, not days.
// Outside a bubble it can be slow enough to count as down, unless you raise StoreConfig.Timeout.
package leveetest

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/embedded"
	"github.com/levee/levee/internal/scratch"
)

// A Redis is a server in memory, and the connections of its Stores.
type Redis struct {
	t      testing.TB
	server *embedded.Memory

	mu      sync.Mutex
	proxies map[*levee.Store]*scratch.Proxy
	allCut  bool
}

// NewRedis returns an empty server, which lasts until the test ends.
func NewRedis(t testing.TB) *Redis {
	t.Helper()
	server, err := embedded.StartMemory()
	if err != nil {
		t.Fatalf("leveetest: starting Redis: %v", err)
	}
	t.Cleanup(server.Close)
	return &Redis{t: t, server: server, proxies: map[*levee.Store]*scratch.Proxy{}}
}

// NewStore returns a Store that is closed when the test ends. Writes that it has deferred are
// then dropped; close it yourself to have them reported.
func (r *Redis) NewStore(cfg levee.StoreConfig) *levee.Store {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	proxy := scratch.NewMemoryProxy(r.server.Dial)
	if r.allCut {
		proxy.Cut()
	}
	client := embedded.Client(proxy.Dial)
	r.t.Cleanup(func() {
		// Neither has anything to flush, or a socket that could fail to close.
		_ = client.Close()
		_ = proxy.Close()
	})
	store, err := levee.NewStore(client, cfg)
	if err != nil {
		r.t.Fatalf("leveetest: %v", err)
	}
	r.t.Cleanup(func() { _ = store.Close() })
	r.proxies[store] = proxy
	return store
}

// Cut breaks the connections of the given Stores until Restore, and returns once they have
// noticed. With none, it cuts off every Store, also those that are made meanwhile. Redis keeps its data.
func (r *Redis) Cut(stores ...*levee.Store) {
	r.t.Helper()
	for _, store := range r.change(stores, true, (*scratch.Proxy).Cut) {
		r.await("notice that it is cut off", func(context.Context) bool { return !store.Stats().Linked })
	}
}

// Restore lets the given Stores connect again, or every Store if none is given. It returns once
// they have caught up and sent their deferred writes, which takes a few seconds of the bubble's time.
func (r *Redis) Restore(stores ...*levee.Store) {
	r.t.Helper()
	for _, store := range r.change(stores, false, (*scratch.Proxy).Heal) {
		r.await("connect again", func(ctx context.Context) bool {
			err := store.Flush(ctx)
			return errors.Is(err, levee.ErrClosed) || err == nil && store.Stats().Linked
		})
	}
}

// await sleeps before each look. In a bubble, the Store has by then done all that it can at once.
func (r *Redis) await(what string, done func(context.Context) bool) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for time.Sleep(time.Millisecond); !done(ctx); time.Sleep(10 * time.Millisecond) {
		if ctx.Err() != nil {
			r.t.Fatalf("leveetest: a Store did not %s within a minute", what)
		}
	}
}

// change returns the Stores that it has applied to.
func (r *Redis) change(stores []*levee.Store, cut bool, apply func(*scratch.Proxy)) []*levee.Store {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(stores) == 0 {
		stores, r.allCut = slices.Collect(maps.Keys(r.proxies)), cut
	}
	for _, store := range stores {
		proxy, ok := r.proxies[store]
		if !ok {
			r.t.Fatal("leveetest: the Store was not made by this Redis")
		}
		apply(proxy)
	}
	return stores
}

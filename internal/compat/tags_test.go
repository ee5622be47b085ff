package compat

import (
	"context"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

// The service may use only the released API, so here the current process is the test itself.

type rowCache = levee.Cache[string, row]

func (f *fleet) openStore(url string) *levee.Store {
	store, err := levee.OpenStore(url, levee.StoreConfig{Timeout: 10 * time.Second})
	must(f.t, err)
	f.t.Cleanup(func() { must(f.t, store.Close()) })
	return store
}

// open makes a cache that has the service's name, and loads from the database, unless cfg says otherwise.
func (f *fleet) open(store *levee.Store, cfg levee.Config[string, row]) *rowCache {
	cfg.Store, cfg.Version, cfg.TTL, cfg.LocalTTL = store, "v1", time.Hour, levee.Off
	if cfg.Name == "" {
		cfg.Name = "shop rows"
	}
	if cfg.Load == nil {
		cfg.Load = func(_ context.Context, key string) (row, error) { return f.db.row(key), nil }
	}
	c, err := levee.New(cfg)
	must(f.t, err)
	f.t.Cleanup(func() { must(f.t, c.Close()) })
	must(f.t, c.WaitSynced(f.t.Context()))
	return c
}

func (f *fleet) expectCurrent(c *rowCache, key string) {
	f.t.Helper()
	got, err := c.Get(f.t.Context(), key)
	must(f.t, err)
	equal(f.t, "the current process's value", got, f.db.row(key))
	await(f.t, "its flights", func() int { return c.Stats().Flights }, 0)
}

func byKey(key string, _ row, _ bool) []string { return []string{key} }

func comesToNoHarmFromTags(t *testing.T, released build) {
	for _, tags := range []string{"its own", "inherited"} {
		t.Run(tags, func(t *testing.T) {
			f := newFleet(t)
			old, store, key := f.start(released), f.openStore(f.redis.URL()), f.db.insert("row", 1)[0]
			cfg := levee.Config[string, row]{Tags: byKey}
			if tags == "inherited" {
				cfg = levee.Config[string, row]{Load: f.open(store, levee.Config[string, row]{Name: "inner", Tags: byKey}).Get}
			}
			current := f.open(store, cfg)
			f.expectCurrent(current, key)

			// It cannot hear of the tag, so it must not serve the value that has it.
			f.db.write(key)
			must(t, store.InvalidateTags(t.Context(), key))
			f.expectRows(old.lookup(key))
			old.awaitFills()
			equal(t, "unreadable records", old.stats().Cache.Unreadable, 0)
			f.expectCurrent(current, key)

			old.invalidate(f.db.row(key))
			equal(t, "records after its write", f.redis.Client().Exists(t.Context(), "levee:record:shop+rows:"+key).Val(), 0)
			await(t, "local copies after its write", func() int { return current.Stats().LocalEntries }, 0)
		})
	}
}

func isObeyedByANestedLoad(t *testing.T, released build) {
	for _, write := range writes {
		t.Run(write.name, func(t *testing.T) {
			f := newFleet(t)
			proxy := testserver.Proxy(t, f.redis.Addr())
			store, key := f.openStore(proxy.URL()), f.db.insert("row", 1)[0]
			inner := f.open(store, levee.Config[string, row]{})
			outer := f.open(store, levee.Config[string, row]{Name: "outer", Load: inner.Get})
			f.expectCurrent(inner, key)
			proxy.DropMessages()
			write.send(f.start(released), f.db.write(key))
			f.expectCurrent(outer, key)
		})
	}
}

package levee_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func TestMemoryLevelsOff(t *testing.T) {
	c := open(t, levee.Config[int, string]{Name: "c", TTL: time.Hour, LocalSize: 1000,
		Load: func(_ context.Context, key int) (string, error) {
			if key%2 == 0 {
				return "", levee.ErrNotFound
			}
			return strings.Repeat("x", 500), nil
		}})
	heapAfter := func(from, to int) uint64 {
		for key := from; key < to; key++ {
			if _, err := c.Get(bg, key); err != nil && !errors.Is(err, levee.ErrNotFound) {
				t.Fatal(err)
			}
		}
		eventually(t, "the tier has shrunk to its size", func() bool { return c.Stats().LocalEntries <= 2200 })
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return m.HeapAlloc
	}
	early, goroutines := heapAfter(0, 20_000), runtime.NumGoroutine()
	if late := heapAfter(20_000, 100_000); late > early+1<<20 {
		t.Errorf("the heap grew from %d to %d", early, late)
	}
	eventually(t, "the goroutines are gone", func() bool { return runtime.NumGoroutine() <= goroutines })
	equal(t, "flights", c.Stats().Flights, 0)
	equal(t, "loads", c.Stats().Loads, 100_000)
}

func TestLoadsStopWhenReadsDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k0", "v", "k1", "v")
		c := newCache(t, d, nil, func(c *config) { c.TTL, c.RefreshAhead, c.StaleWhileRevalidate = time.Second, 0.5, time.Minute })
		for range 30 {
			_, err := c.GetMany(bg, numbered("k", 4))
			must(t, err)
			time.Sleep(100 * time.Millisecond)
		}
		busy := d.callCount()
		time.Sleep(10 * time.Minute)
		equal(t, "loads while idle", d.callCount()-busy, 0)
		equal(t, "entries", c.Stats().LocalEntries, 0)
	})
}

func TestLocalBytesBoundsTheTier(t *testing.T) {
	c := open(t, levee.Config[int, string]{Name: "c", TTL: time.Hour, LocalBytes: 100_000,
		Load: func(context.Context, int) (string, error) { return strings.Repeat("x", 10_000), nil }})
	for key := range 500 {
		_, err := c.Get(bg, key)
		must(t, err)
	}
	eventually(t, "the tier has shrunk to its size", func() bool { n := c.Stats().LocalEntries; return n > 0 && n <= 10 })
}

func TestCloseUnderLoad(t *testing.T) {
	d, r := fullDatabase(), testserver.Redis(t)
	must(t, r.Client().Ping(bg).Err())
	before := goleak.IgnoreCurrent()
	held := d.hold()
	store := newStore(t, r.URL(), patient)
	o := newOrigin(t, levee.OriginConfig{Name: "db", FleetMaxLoads: 8, Store: store})
	c := synced(t, newCache(t, d, store, func(c *config) { c.Origin = o }))

	methods := []func(key string) error{
		func(key string) error { _, err := c.Get(bg, key); return err },
		func(key string) error { _, err := c.Lookup(bg, key); return err },
		func(key string) error { _, err := c.GetMany(bg, []string{key, key + "'"}); return err },
		func(key string) error { return c.Set(bg, "set"+key, "v") },
		func(key string) error { return c.Invalidate(bg, "set"+key) },
		func(key string) error { return c.Warm(bg, key) },
		func(key string) error { defer c.Unpin(key); return c.Pin(bg, key) },
		func(string) error { _ = c.HotKeys(5); return c.WarmHot(bg) },
		func(string) error { time.Sleep(10 * time.Millisecond); return c.InvalidateAll(bg) },
		func(string) error { time.Sleep(time.Millisecond); _ = c.Stats(); return c.WaitSynced(bg) },
	}
	var users sync.WaitGroup
	for i := range 100 {
		users.Go(func() {
			for n := 0; !errors.Is(methods[i%len(methods)](fmt.Sprint(i, ".", n)), levee.ErrClosed); n++ {
			}
		})
	}
	<-held
	for range 2 {
		users.Go(func() { _ = c.Close() })
	}
	users.Wait()
	for i, method := range methods {
		equal(t, "method "+strconv.Itoa(i)+" says closed", errors.Is(method("k"), levee.ErrClosed), true)
	}
	equal(t, "permits held", o.Stats().Running, 0)
	for _, key := range r.Client().Keys(bg, recordKey("*")).Val() {
		equal(t, "lease on "+key, r.Client().HExists(bg, key, "lease").Val(), false)
	}

	for range 2 {
		must(t, o.Close())
		must(t, store.Close())
	}
	wantErr(t, o.Do(bg, func(context.Context) error { return nil }), levee.ErrClosed)
	wantErr(t, store.Flush(bg), levee.ErrClosed)
	equal(t, "fields left in the ledger", fmt.Sprint(r.Client().HKeys(bg, "levee:ledger:db").Val()), "[.calm .server]")
	goleak.VerifyNone(t, before)
}

func TestLocalHitAllocatesNothing(t *testing.T) {
	c := newCache(t, newDatabase("k", "v"), nil)
	reads(t, c, "k", "v")
	lacks(t, c, "absent")
	allocs := testing.AllocsPerRun(10_000, func() {
		_, _ = c.Get(bg, "k")
		_, _ = c.Lookup(bg, "k")
		_, _ = c.Get(bg, "absent")
	})
	equal(t, "allocations", allocs, 0)
}

func TestEntriesOfNoMoreUseGiveBackTheirMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, newDatabase("k", "v"), nil, func(c *config) { c.TTL, c.StaleIfError = time.Second, time.Minute })
		must(t, c.Warm(bg, "k", "absent"))
		for _, want := range []int{1, 0} {
			time.Sleep(50 * time.Second)
			equal(t, "entries", c.Stats().LocalEntries, want)
		}
	})
}

func TestExpiredEntriesDoNotCrowdOutLiveOnes(t *testing.T) {
	second := func(string, string) time.Duration { return time.Second }
	for name, test := range map[string]struct {
		d      *database
		change func(*config)
	}{
		"values":     {fullDatabase(), func(c *config) { c.LocalSize, c.TTLFunc = 1000, second }},
		"bytes":      {fullDatabase(), func(c *config) { c.LocalBytes, c.TTL = 140_000, time.Second }},
		"not-founds": {newDatabase(), func(c *config) { c.LocalSize, c.NotFoundTTL = 1000, time.Second }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const seconds, live = 20, 150
				c := newCache(t, test.d, nil, test.change)
				for i := range seconds * 4 {
					for _, key := range numbered(fmt.Sprint(i/4, "."), live) {
						_, _ = c.Get(bg, key)
					}
					time.Sleep(250 * time.Millisecond)
				}
				equal(t, "loads", test.d.callCount(), seconds*live)
			})
		})
	}
}

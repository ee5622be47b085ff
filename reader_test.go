package levee_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

var (
	skipLocal = levee.ReadOptions{SkipLocal: true}
	noStale   = levee.ReadOptions{NoStale: true}
	noLoad    = levee.ReadOptions{NoLoad: true}
)

func startWith(c *cache, options levee.ReadOptions, key string) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		result, err := c.With(options).Lookup(bg, key)
		done <- outcome{result, err}
	}()
	return done
}

func TestSkipLocalSeesAWriteThatHasNotBeenHeard(t *testing.T) {
	for name, write := range map[string]func(*cache) error{
		"Invalidate":    func(c *cache) error { return c.Invalidate(bg, "k") },
		"Set":           func(c *cache) error { return c.Set(bg, "k", "v2") },
		"InvalidateAll": func(c *cache) error { return c.InvalidateAll(bg) },
		"InvalidateTags": func(c *cache) error {
			return c.InvalidateTags(bg, append(numbered("more than a page", 3000), "key:k")...)
		},
	} {
		for _, during := range []string{"a local copy", "a load"} {
			t.Run(name+" beside "+during, func(t *testing.T) {
				t.Parallel()
				d, r := newDatabase("k", "v1"), testserver.Redis(t)
				proxy := testserver.Proxy(t, r.Addr())
				a, b := linked(t, r.URL(), d, tagged), linked(t, proxy.URL(), d, tagged)
				held := d.hold()
				first := start(bg, b.cache, "k")
				old := <-held
				d.onLoad(nil)
				finish := sync.OnceFunc(func() {
					old.finish()
					gets(t, first, "v1")
				})
				if during == "a local copy" {
					finish()
					settled(t, b.cache)
				}
				proxy.DropMessages()
				d.put("k", "v2")
				must(t, write(a.cache))
				done := startWith(b.cache, skipLocal, "k")
				finish()
				gets(t, done, "v2")
			})
		}
	}
}

func TestSkipLocalSeesATagThatTheLogHasForgotten(t *testing.T) {
	for name, forget := range map[string]func(*cache, *testserver.RedisServer) error{
		"by eviction":  func(_ *cache, r *testserver.RedisServer) error { return r.Client().Del(bg, tagLogKey).Err() },
		"past MaxTags": func(c *cache, _ *testserver.RedisServer) error { return c.InvalidateTags(bg, numbered("other", 20)...) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, r := newDatabase("k", "v1"), testserver.Redis(t)
			proxy := testserver.Proxy(t, r.Addr())
			fewTags := patient
			fewTags.MaxTags = 10
			a, b := synced(t, newCache(t, d, newStore(t, r.URL(), fewTags), tagged)), linked(t, proxy.URL(), d, tagged)
			reads(t, b.cache, "k", "v1")
			settled(t, b.cache)
			proxy.DropMessages()
			d.put("k", "v2")
			must(t, a.InvalidateTags(bg, "key:k"))
			must(t, forget(a, r))
			gets(t, startWith(b.cache, skipLocal, "k"), "v2")
		})
	}
}

func TestSkipLocalSeesAnInsertThatTheFilterHasNotHeardOf(t *testing.T) {
	t.Parallel()
	d, r := newDatabase(), testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	b := linked(t, proxy.URL(), d, func(c *config) { c.Filter = &levee.Filter[string]{Keys: d.keys} })
	w, err := levee.NewWriter[string](newStore(t, r.URL(), patient), "c")
	must(t, err)
	proxy.DropMessages()
	d.put("new", "v1")
	must(t, w.Invalidate(bg, "new"))
	values, err := b.With(skipLocal).GetMany(bg, []string{"absent", "new"})
	must(t, err)
	equal(t, "the new row", values["new"], "v1")
	equal(t, "reads that the filter refused", b.Stats().Filtered, 1)
}

func TestSkipLocalHitsRedisEvenDuringARefresh(t *testing.T) {
	t.Parallel()
	d := newDatabase("k", "v1")
	a, _, _ := pair(t, d)
	reads(t, a, "k", "v1")
	held := d.hold()
	reload := startWith(a, levee.ReadOptions{MaxAge: time.Nanosecond}, "k")
	load := <-held
	equal(t, "source", (<-startWith(a, skipLocal, "k")).Source, levee.FromRedis)
	equal(t, "source", reads(t, a, "k", "v1").Source, levee.FromLocal)
	load.finish()
	gets(t, reload, "v1")
}

func TestSkipLocalTakesNoLocalCopyWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	p := linked(t, r.URL(), d, func(c *config) { c.StaleIfError = time.Hour })
	reads(t, p.cache, "k", "v1")
	r.Kill()
	d.put("k", "v2")
	gets(t, startWith(p.cache, skipLocal, "k"), "v2")
	d.takes(0, errDown)
	wantErr(t, (<-startWith(p.cache, skipLocal, "k")).err, errDown)
	reads(t, p.cache, "k", "v2")
}

func TestMaxAgeReloadsOnceForTheFleet(t *testing.T) {
	t.Parallel()
	d := newDatabase("k", "v1")
	a, b, _ := pair(t, d)
	reads(t, a, "k", "v1")
	const maxAge = 2 * time.Second
	eventually(t, "the value is too old", func() bool { return reads(t, b, "k", "v1").Age > maxAge+100*time.Millisecond })
	d.put("k", "v2")
	held := d.hold()
	var all []<-chan outcome
	for range 10 {
		all = append(all, startWith(a, levee.ReadOptions{MaxAge: maxAge}, "k"), startWith(b, levee.ReadOptions{MaxAge: maxAge}, "k"))
	}
	load := <-held
	eventually(t, "all wait", func() bool { return a.Stats().Coalesced+b.Stats().Coalesced == 18 })
	reads(t, a, "k", "v1") // other readers do not
	load.finish()
	for _, done := range all {
		gets(t, done, "v2")
	}
	equal(t, "loads", d.callCount(), 2)
	reads(t, b, "k", "v2")
}

func TestMaxAgeTakesNeitherAnOldCopyNorAnOldLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, recent := newDatabase("k", "v1"), levee.ReadOptions{MaxAge: time.Second}
		c := newCache(t, d, nil, func(c *config) { c.StaleWhileRevalidate, c.StaleIfError = time.Hour, time.Hour })
		d.takes(2*time.Second, nil)
		first := start(bg, c, "k")
		time.Sleep(1500 * time.Millisecond)
		d.put("k", "v2")
		gets(t, startWith(c, recent, "k"), "v2")
		gets(t, first, "v1")

		d.takes(0, errDown)
		for range 2 {
			wantErr(t, (<-startWith(c, recent, "k")).err, errDown)
			reads(t, c, "k", "v2")
			time.Sleep(90 * time.Minute / 2)
		}
		gets(t, startWith(c, levee.ReadOptions{MaxAge: 2 * time.Hour}, "k"), "v2")
		wantText(t, (<-startWith(c, levee.ReadOptions{MaxAge: -1}, "k")).err, "MaxAge")
	})
}

func TestNoStaleWaitsForTheReloadOrFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v1")
		c := newCache(t, d, nil, func(c *config) {
			c.StaleWhileRevalidate, c.StaleIfError = time.Hour, time.Hour
			c.Fallback = func(context.Context, string, error) (string, error) { return "fallback", nil }
		})
		reads(t, c, "k", "v1")
		time.Sleep(90 * time.Minute)
		d.takes(time.Second, errDown)
		wantErr(t, (<-startWith(c, noStale, "other")).err, errDown)
		wantErr(t, (<-startWith(c, noStale, "k")).err, errDown)
		equal(t, "stale", reads(t, c, "k", "v1").Stale, true)

		d.takes(time.Second, nil) // no time has passed, so the key is in back-off and no reload runs
		d.put("k", "v2")
		gets(t, startWith(c, noStale, "k"), "v2")
	})
}

func TestNoLoadLooksInBothTiersAndNeverLoads(t *testing.T) {
	t.Parallel()
	d := newDatabase("k", "v1", "cold", "w", "slow", "w")
	a, b, _ := pair(t, d, func(c *config) {
		c.RefreshAhead = 0.999999999 // every read is due for a refresh
		c.Fallback = func(context.Context, string, error) (string, error) { return "fallback", nil }
	})
	reads(t, a, "k", "v1")
	lacks(t, a, "absent")
	held := d.hold()
	slow := start(bg, b, "slow")
	load := <-held

	equal(t, "source", (<-startWith(a, noLoad, "k")).Source, levee.FromLocal)
	equal(t, "source", (<-startWith(b, noLoad, "k")).Source, levee.FromRedis)
	wantErr(t, (<-startWith(b, noLoad, "absent")).err, levee.ErrNotFound)
	wantErr(t, (<-startWith(a, levee.ReadOptions{NoLoad: true, MaxAge: time.Nanosecond}, "k")).err, levee.ErrNotCached)
	values, err := b.With(noLoad).GetMany(bg, []string{"k", "cold", "slow"})
	failed, _ := errors.AsType[*levee.BatchError[string]](err)
	wantErr(t, err, levee.ErrNotCached)
	equal(t, "values and failures", [2]int{len(values), len(failed.Failed)}, [2]int{1, 2})
	equal(t, "reads not cached", b.Stats().NotCached, 2)
	equal(t, "flights", a.Stats().Flights+b.Stats().Flights, 1)
	load.finish()
	gets(t, slow, "w")
	equal(t, "loads", d.callCount(), 3)
}

func TestWriterInvalidatesWithoutALoader(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1", "j", "v1"), testserver.Redis(t)
	c, store := instance(t, r.URL(), d), newStore(t, r.URL(), patient)
	w, err := levee.NewWriter[string](store, "c")
	must(t, err)
	reads(t, c, "k", "v1")
	reads(t, c, "j", "v1")
	d.put("k", "v2")
	d.put("j", "v2")
	wantErr(t, w.Invalidate(bg, strings.Repeat("x", 2000), "k"), levee.ErrInvalidKey)
	comesToRead(t, c, "k", "v2")
	reads(t, c, "j", "v1")
	must(t, w.InvalidateAll(bg))
	comesToRead(t, c, "j", "v2")

	_, err = levee.NewWriter[string](nil, "c")
	wantText(t, err, "needs a Store")
	_, err = levee.NewWriter[string](store, "")
	wantText(t, err, "name")
	_, err = levee.NewWriter[float64](store, "c")
	wantText(t, err, "key type")
	must(t, store.Close())
	wantErr(t, w.Invalidate(bg, "k"), levee.ErrClosed)
	wantErr(t, w.InvalidateAll(bg), levee.ErrClosed)
	wantErr(t, store.InvalidateTags(bg, "t"), levee.ErrClosed)
}

func TestWeighBoundsTheLocalTierInEveryWayThatAValueEnters(t *testing.T) {
	t.Parallel()
	d, keys := fullDatabase(), numbered("k", 200)
	a, b, r := pair(t, d, func(c *config) {
		c.LocalBytes, c.Weigh = 1<<20, func(string, string) int64 { return 100_000 }
	})
	setter := instance(t, r.URL(), d, named("set"), func(c *config) {
		c.LocalBytes, c.Weigh = 1<<20, func(string, string) int64 { return 100_000 }
	})
	for _, key := range keys {
		reads(t, a, key, "of "+key)
		reads(t, b, key, "of "+key)
		must(t, setter.Set(bg, key, "v"))
	}
	for _, c := range []*cache{a, b, setter} {
		eventually(t, "the tier has evicted", func() bool { return c.Stats().LocalEntries <= 10 })
	}
	_, err := levee.New(config{Name: "c", TTL: time.Hour, Load: d.load, Weigh: func(string, string) int64 { return 1 }})
	wantText(t, err, "without LocalBytes")
}

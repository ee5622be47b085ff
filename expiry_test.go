package levee_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func TestTTLCountsFromWhenTheLoadBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v1")
		d.takes(4*time.Second, nil)
		c := newCache(t, d, nil, func(c *config) { c.TTL = 10 * time.Second })
		reads(t, c, "k", "v1")
		d.put("k", "v2")
		time.Sleep(6*time.Second - 1)
		equal(t, "age", reads(t, c, "k", "v1").Age, 10*time.Second-1)
		time.Sleep(time.Nanosecond)
		reads(t, c, "k", "v2")
	})
}

func TestJitterOnlyShortensAndSpreads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		c := newCache(t, d, nil, batched(d), func(c *config) { c.TTL, c.Jitter = 100*time.Second, 0.2 })
		keys := numbered("k", 1000)
		loadedAfter := func(pause time.Duration) uint64 {
			time.Sleep(pause)
			before := c.Stats().LoadedKeys
			_, err := c.GetMany(bg, keys)
			must(t, err)
			return c.Stats().LoadedKeys - before
		}
		equal(t, "loaded at first", loadedAfter(0), 1000)
		equal(t, "expired by 80 s", loadedAfter(80*time.Second-1), 0)
		half := loadedAfter(10*time.Second + 1)
		equal(t, fmt.Sprint(half, " expired by 90 s is about half"), half > 350 && half < 650, true)
		equal(t, "expired by 100 s", half+loadedAfter(10*time.Second), 1000)
	})
}

func TestTTLFunc(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		ttls := map[string]time.Duration{"never": 0, "negative": -1, "short": time.Second, "forever": levee.Forever}
		c := newCache(t, d, nil, func(c *config) {
			c.Jitter, c.RefreshAhead, c.StaleIfError = 0.5, 0.5, levee.Forever
			c.TTLFunc = func(key, _ string) time.Duration { return ttls[key] }
		})
		for _, pause := range []time.Duration{0, 0, 90 * time.Minute} {
			time.Sleep(pause)
			for key := range ttls {
				reads(t, c, key, "of "+key)
			}
		}
		for key, want := range map[string]int{"never": 3, "negative": 3, "short": 2, "forever": 1} {
			equal(t, "loads of "+key, d.loadsOf(key), want)
		}
	})
}

func TestNotFoundIsCachedUntilAWriteOrItsOwnTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase()
		d.takes(0, fmt.Errorf("scanning: %w", sql.ErrNoRows))
		c := newCache(t, d, nil)
		lacks(t, c, "k")
		time.Sleep(29 * time.Second)
		lacks(t, c, "k")
		equal(t, "loads", d.callCount(), 1)
		time.Sleep(time.Second)
		lacks(t, c, "k")
		equal(t, "loads", d.callCount(), 2)
		must(t, c.Set(bg, "k", "v"))
		reads(t, c, "k", "v")
	})
}

func TestStaleWhileRevalidate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v1")
		c := newCache(t, d, nil, func(c *config) { c.TTL, c.StaleWhileRevalidate = time.Second, 5*time.Second })
		reads(t, c, "k", "v1")
		d.put("k", "v2")
		held := d.hold()
		time.Sleep(2 * time.Second)
		for range 10 {
			equal(t, "stale", reads(t, c, "k", "v1").Stale, true)
		}
		(<-held).finish()
		synctest.Wait()
		equal(t, "stale", reads(t, c, "k", "v2").Stale, false)
		equal(t, "loads", d.callCount(), 2)

		d.onLoad(nil)
		d.put("k", "v3")
		time.Sleep(6 * time.Second)
		reads(t, c, "k", "v3") // past the window
	})
}

func TestStaleCopyOutlastsAFailingOrigin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v1")
		c := newCache(t, d, nil, func(c *config) { c.TTL, c.StaleIfError = time.Second, time.Minute })
		reads(t, c, "k", "v1")
		time.Sleep(time.Second)
		d.takes(0, errDown)
		for range 10_000 {
			equal(t, "stale", reads(t, c, "k", "v1").Stale, true)
			time.Sleep(time.Millisecond)
		}
		if tries := d.callCount() - 1; tries < 5 || tries > 12 {
			t.Fatalf("%d tries in 10 s", tries)
		}
		d.put("k", "v2")
		d.onLoad(nil)
		time.Sleep(2 * time.Second)
		reads(t, c, "k", "v2")

		d.takes(0, errDown)
		time.Sleep(61 * time.Second)
		_, err := c.Get(bg, "k")
		wantErr(t, err, errDown)
	})
}

func TestCallerWithAStaleCopyNeverQueuesOrMissesItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		o := newOrigin(t, levee.OriginConfig{MaxLoads: 1})
		c := newCache(t, d, nil, func(c *config) { c.Origin, c.TTL, c.StaleIfError = o, 10*time.Second, time.Hour })
		reads(t, c, "slow", "of slow")
		reads(t, c, "queued", "of queued")
		time.Sleep(time.Minute)
		held := d.hold()

		result, err := c.Lookup(within(t, time.Second), "slow")
		must(t, err)
		equal(t, "stale at the deadline", result.Stale, true)
		began := time.Now()
		equal(t, "stale", reads(t, c, "queued", "of queued").Stale, true)
		equal(t, "wait", time.Since(began), 0)

		(<-held).finish()
		(<-held).finish() // the reload went on without its caller
		synctest.Wait()
		equal(t, "stale", reads(t, c, "queued", "of queued").Stale, false)
	})
}

func TestWriteRemovesTheStaleCopyFromARunningLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v1")
		c := newCache(t, d, nil, func(c *config) { c.TTL, c.StaleIfError = time.Second, time.Hour })
		reads(t, c, "k", "v1")
		time.Sleep(time.Second)
		held := d.hold()
		done := start(bg, c, "k")
		load := <-held
		must(t, c.Invalidate(bg, "k"))
		load.end <- errDown
		wantErr(t, (<-done).err, errDown)
	})
}

func TestFallbackIsALastResortAndNeverCached(t *testing.T) {
	d := newDatabase("k", "v")
	c := newCache(t, d, nil, func(c *config) {
		c.ValidKey = func(key string) bool { return key != "bad" }
		c.Fallback = func(_ context.Context, key string, err error) (string, error) { return key + ": " + err.Error(), nil }
	})
	lacks(t, c, "absent")
	_, err := c.Get(bg, "bad")
	wantErr(t, err, levee.ErrInvalidKey)
	d.takes(0, errDown)
	equal(t, "source", reads(t, c, "k", "k: "+errDown.Error()).Source, levee.FromFallback)
	d.onLoad(nil)
	reads(t, c, "k", "v")
}

func TestLoadSoonAfterAWriteIsKeptOnlyUntilTheLagIsUp(t *testing.T) {
	writes := map[string]func(*cache) error{
		"Invalidate":    func(c *cache) error { return c.Invalidate(bg, "k") },
		"InvalidateAll": func(c *cache) error { return c.InvalidateAll(bg) },
	}
	lagging := func(c *config) { c.ReplicaLag, c.StaleWhileRevalidate = time.Second, time.Hour }
	check := func(t *testing.T, d *database, writer, reader *cache, write func(*cache) error) {
		must(t, write(writer))
		reads(t, reader, "k", "old") // from the replica
		d.put("k", "new")
		time.Sleep(1200 * time.Millisecond)
		reads(t, reader, "k", "new")
		reads(t, writer, "k", "new")
		equal(t, "loads", d.callCount(), 2)
	}
	for name, write := range writes {
		t.Run(name+" alone", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDatabase("k", "old")
				c := newCache(t, d, nil, lagging)
				check(t, d, c, c, write)
			})
		})
		t.Run(name+" before the reader started", func(t *testing.T) {
			t.Parallel()
			d, r := newDatabase("k", "old"), testserver.Redis(t)
			writer := instance(t, r.URL(), d, lagging)
			must(t, write(writer))
			check(t, d, writer, instance(t, r.URL(), d, lagging), func(*cache) error { return nil })
		})
	}
}

func TestCopyFromRedisKeepsTheRecordsExpiry(t *testing.T) {
	t.Parallel()
	d := newDatabase("k", "v1")
	a, b, _ := pair(t, d, func(c *config) { c.TTL = 2 * time.Second })
	reads(t, a, "k", "v1")
	filled := time.Now()
	time.Sleep(time.Second)
	result := reads(t, b, "k", "v1")
	equal(t, "source", result.Source, levee.FromRedis)
	equal(t, "the age carries over", result.Age >= time.Second, true)
	d.put("k", "v2")
	time.Sleep(time.Until(filled.Add(2 * time.Second)))
	reads(t, b, "k", "v2")
}

func TestLoweredTTLAppliesToRecordsAlreadyThere(t *testing.T) {
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	reads(t, instance(t, r.URL(), d, func(c *config) { c.TTL = levee.Forever }), "k", "v1")
	equal(t, "expiry of a Forever record", r.Client().PTTL(bg, recordKey("k")).Val(), -1)
	d.put("k", "v2")
	time.Sleep(20 * time.Millisecond)
	reads(t, instance(t, r.URL(), d, func(c *config) { c.TTL = 10 * time.Millisecond }), "k", "v2")
}

func TestLocalCopyIsCheckedAfterLocalTTL(t *testing.T) {
	d := newDatabase("k", "v")
	a, _, _ := pair(t, d, func(c *config) { c.LocalTTL = 20 * time.Millisecond })
	reads(t, a, "k", "v")
	time.Sleep(20 * time.Millisecond)
	equal(t, "source", reads(t, a, "k", "v").Source, levee.FromRedis)
}

func TestTinyTTLLeavesNoRecordWithoutExpiry(t *testing.T) {
	d := newDatabase()
	a, _, r := pair(t, d, batched(d), func(c *config) { c.NotFoundTTL, c.Jitter = time.Millisecond, 0.999999 })
	_, err := a.GetMany(bg, numbered("k", 1000))
	must(t, err)
	for _, key := range r.Client().Keys(bg, "*").Val() {
		if r.Client().PTTL(bg, key).Val() == -1 {
			t.Errorf("%s has no expiry", key)
		}
	}
	eventually(t, "the records are gone", func() bool { return len(r.Client().Keys(bg, recordKey("*")).Val()) == 0 })
}

func TestReloadThatIsNotCachedRemovesTheOldValue(t *testing.T) {
	d := newDatabase("k", "v")
	a, b, r := pair(t, d, func(c *config) {
		c.TTL, c.StaleIfError, c.NotFoundTTL = 10*time.Millisecond, time.Hour, levee.Off
	})
	reads(t, a, "k", "v")
	d.remove("k")
	time.Sleep(10 * time.Millisecond)
	lacks(t, a, "k")
	equal(t, "records", r.Client().Exists(bg, recordKey("k")).Val(), 0)
	d.takes(0, errDown)
	for _, c := range []*cache{a, b} {
		_, err := c.Get(bg, "k")
		wantErr(t, err, errDown)
	}
}

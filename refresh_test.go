package levee_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func lasting(ttl time.Duration) func(*config) { return func(c *config) { c.TTL = ttl } }

// readsFor reads the key at an interval, and asserts that no read waits or is stale.
func readsFor(t *testing.T, c *cache, key, want string, length, every time.Duration) {
	t.Helper()
	for range length / every {
		time.Sleep(every)
		if result := reads(t, c, key, want); result.Source != levee.FromLocal || result.Stale {
			t.Fatalf("%+v", result)
		}
	}
}

func TestKeyThatIsReadIsRefreshedAndAnUnreadOneIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		d.takes(100*time.Millisecond, nil)
		c := newCache(t, d, nil, func(c *config) { c.TTL, c.RefreshAhead = 10*time.Second, 0 })
		must(t, c.Warm(bg, "read", "unread"))
		readsFor(t, c, "read", "of read", time.Minute, 100*time.Millisecond)
		equal(t, "loads", [2]int{d.loadsOf("read"), d.loadsOf("unread")}, [2]int{7, 1})
	})
}

func TestFleetRefreshesAKeyOnce(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	var fleet []*cache
	for range 5 {
		fleet = append(fleet, instance(t, r.URL(), d, func(c *config) { c.TTL, c.RefreshAhead = time.Minute, 0.95 }))
	}
	for _, c := range fleet {
		reads(t, c, "k", "v1")
	}
	d.put("k", "v2")
	for _, c := range fleet {
		comesToRead(t, c, "k", "v2")
		equal(t, "reads that waited", c.Stats().Loaded+c.Stats().RedisHits, 1)
	}
	equal(t, "loads", d.callCount(), 2)
}

func TestPinnedKeyStaysFreshWithNoReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		d.takes(100*time.Millisecond, nil)
		c := newCache(t, d, nil, lasting(3*time.Second), batched(d), func(c *config) { c.LocalSize = 1 })
		keys := numbered("k", 100)
		must(t, c.Pin(bg, keys...))
		time.Sleep(time.Minute + 500*time.Millisecond)
		equal(t, "batches", d.callCount(), 31)
		for _, key := range keys { // though the tier has room for one
			readsFor(t, c, key, "of "+key, time.Millisecond, time.Millisecond)
		}

		c.Unpin(keys...)
		time.Sleep(time.Minute)
		equal(t, "batches and pins", [2]int{d.callCount(), c.Stats().Pins}, [2]int{31, 0})
		equal(t, "source", reads(t, c, "k0", "of k0").Source, levee.FromOrigin)
	})
}

func TestASlowPinHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		d.onLoad(func(_ context.Context, keys []string) error {
			if keys[0] == "slow" && d.loadsOf("slow") == 1 {
				time.Sleep(9 * time.Second)
			}
			return nil
		})
		must(t, newCache(t, d, nil, lasting(3*time.Second)).Pin(bg, "k", "slow"))
		equal(t, "loads in nine seconds", d.loadsOf("k"), 5)
	})
}

func TestPinRevivesNoExpiredValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v1")
		c := newCache(t, d, nil, lasting(time.Second))
		reads(t, c, "k", "v1")
		time.Sleep(10 * time.Second)
		d.put("k", "v2")
		d.takes(10*time.Millisecond, nil)
		pinned := make(chan error, 1)
		go func() { pinned <- c.Pin(bg, "k") }()
		synctest.Wait()
		reads(t, c, "k", "v2")
		must(t, <-pinned)
	})
}

func TestPinnedKeyOutlastsAFailingOriginButNotAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v1")
		c := newCache(t, d, nil, lasting(3*time.Second))
		must(t, c.Pin(bg, "k"))
		d.takes(0, errDown)
		time.Sleep(10 * time.Minute)
		if result := reads(t, c, "k", "v1"); !result.Stale || result.Age < 10*time.Minute {
			t.Errorf("%+v", result)
		}
		if tries := d.callCount(); tries > 310 {
			t.Errorf("%d tries in ten minutes", tries)
		}

		d.put("k", "v2")
		must(t, c.Invalidate(bg, "k"))
		if value, err := c.Get(bg, "k"); err == nil {
			t.Errorf("got %q", value)
		}
		d.takes(0, nil)
		time.Sleep(5 * time.Second)
		readsFor(t, c, "k", "v2", time.Second, time.Second)

		for value, write := range map[string]func() error{
			"v3": func() error { return c.Invalidate(bg, "k") },
			"v4": func() error { return c.InvalidateAll(bg) },
		} {
			d.put("k", value)
			must(t, write())
			readsFor(t, c, "k", value, 200*time.Millisecond, 200*time.Millisecond)
		}
	})
}

func TestPinSaysWhatWentWrong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v")
		c := newCache(t, d, nil, func(c *config) { c.ValidKey = func(key string) bool { return key != "bad" } })
		wantText(t, c.Pin(bg, numbered("k", 10_001)...), "10000 pins")
		equal(t, "pins and loads", c.Stats().Pins+d.callCount(), 0)

		must(t, c.Pin(bg, "absent"))
		d.takes(0, errDown)
		batch, _ := errors.AsType[*levee.BatchError[string]](c.Pin(bg, "k", "bad"))
		wantErr(t, batch.Failed["k"], errDown)
		wantErr(t, batch.Failed["bad"], levee.ErrInvalidKey)
		equal(t, "pins", c.Stats().Pins, 2)
		d.takes(0, nil)
		readsFor(t, c, "k", "v", time.Second, time.Second)
		lacks(t, c, "absent")
	})
}

func TestFleetLoadsAPinnedKeyOncePerRoundAndLetsItExpireAfterwards(t *testing.T) {
	t.Parallel()
	d := fullDatabase()
	a, b, r := pair(t, d, lasting(1500*time.Millisecond))
	began := time.Now()
	must(t, errors.Join(a.Pin(bg, "k"), b.Pin(bg, "k")))
	eventually(t, "it has been reloaded three times", func() bool { return d.callCount() > 3 })
	if rounds := int(time.Since(began) / time.Second); d.callCount() > rounds+1 {
		t.Errorf("%d loads in %d rounds", d.callCount(), rounds)
	}
	a.Unpin("k")
	must(t, b.Close())
	eventually(t, "the record has expired", func() bool { return r.Client().Exists(bg, recordKey("k")).Val() == 0 })
}

func TestPinPutsBackARecordThatRedisHasLost(t *testing.T) {
	d := fullDatabase()
	a, _, r := pair(t, d, func(c *config) { c.TTL, c.LocalTTL = levee.Forever, 50*time.Millisecond })
	must(t, a.Pin(bg, "k"))
	equal(t, "expiry", r.Client().PTTL(bg, recordKey("k")).Val(), -1)
	must(t, r.Client().Del(bg, recordKey("k")).Err())
	eventually(t, "it is back", func() bool {
		equal(t, "source", reads(t, a, "k", "of k").Source, levee.FromLocal)
		return r.Client().HExists(bg, recordKey("k"), "v:").Val()
	})
	equal(t, "loads", d.callCount(), 2)
}

func TestReadsSlideExpiryUpToALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		c := newCache(t, d, nil, func(c *config) { c.TTL, c.SlideUpTo = 10*time.Second, time.Minute })
		must(t, c.Warm(bg, "read", "unread"))
		readsFor(t, c, "read", "of read", 59*time.Second, time.Second)
		equal(t, "age", reads(t, c, "read", "of read").Age, 59*time.Second)
		equal(t, "source", reads(t, c, "unread", "of unread").Source, levee.FromOrigin)
		time.Sleep(time.Second)
		equal(t, "source", reads(t, c, "read", "of read").Source, levee.FromOrigin)
	})
}

func TestLocalHitsSlideTheRecordTwiceATTL(t *testing.T) {
	t.Parallel()
	const ttl = 3 * time.Second
	d := fullDatabase()
	a, b, r := pair(t, d, func(c *config) { c.TTL, c.SlideUpTo = ttl, time.Hour })
	reads(t, a, "k", "of k")
	before := commandCount(t, r, "hset")
	var age time.Duration
	eventually(t, "it has outlived its TTL", func() bool {
		age = reads(t, a, "k", "of k").Age
		return age > ttl+ttl/4
	})
	equal(t, "source elsewhere", reads(t, b, "k", "of k").Source, levee.FromRedis)
	equal(t, "loads", d.callCount(), 1)
	if slides := commandCount(t, r, "hset") - before; slides > int(2*age/ttl)+1 {
		t.Errorf("%d slides in %v", slides, age)
	}
	equal(t, "source without SlideUpTo", reads(t, instance(t, r.URL(), d, lasting(ttl)), "k", "of k").Source, levee.FromOrigin)
}

// pausingCodec stops in Unmarshal, which comes between the read of a record and its slide.
type pausingCodec struct{ paused chan chan struct{} }

func (pausingCodec) Marshal(v string) ([]byte, error) { return []byte(v), nil }

func (c pausingCodec) Unmarshal(data []byte) (string, error) {
	if string(data) == "v1" {
		resume := make(chan struct{})
		c.paused <- resume
		<-resume
	}
	return string(data), nil
}

func TestSlideRevivesNoInvalidatedValue(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	codec, proxy := pausingCodec{make(chan chan struct{}, 1)}, testserver.Proxy(t, r.Addr())
	sliding := func(c *config) { c.TTL, c.SlideUpTo, c.Codec = 4*time.Second, time.Hour, codec }
	a, b := instance(t, proxy.URL(), d, sliding), instance(t, r.URL(), d, sliding)
	eventually(t, "a slide has read the record", func() bool {
		reads(t, a, "k", "v1")
		return len(codec.paused) > 0
	})
	proxy.DelaySubscriptions(500 * time.Millisecond)
	d.put("k", "v2")
	must(t, b.Invalidate(bg, "k"))
	before := commandCount(t, r, "hget")
	close(<-codec.paused)
	eventually(t, "the slide has run", func() bool { return commandCount(t, r, "hget") > before })
	equal(t, "records", r.Client().Exists(bg, recordKey("k")).Val(), 0)
	comesToRead(t, a, "k", "v2")
}

func TestWarmIsBatchedAndWaitsBehindCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		held := d.hold()
		o := newOrigin(t, levee.OriginConfig{MaxLoads: 1, MaxQueue: 4})
		c := newCache(t, d, nil, batched(d), under(o), func(c *config) { c.MaxBatch = 2 })
		warmed := make(chan error)
		queueUp(c, "first")
		go func() { warmed <- c.Warm(bg, numbered("w", 20)...) }()
		time.Sleep(5 * time.Second) // longer than a caller would wait
		queueUp(c, "caller")
		equal(t, "order", served(held, 2), "[first caller]")
		served(held, 10)
		must(t, <-warmed)
		must(t, c.Warm(bg, numbered("w", 20)...))
		equal(t, "calls and reads", [2]int{d.callCount(), int(c.Stats().Reads)}, [2]int{12, 2})
		wantErr(t, c.Warm(within(t, time.Second), "held"), context.DeadlineExceeded)
	})
}

func TestStalePinThatIsReadQueuesAsACaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		c := newCache(t, d, nil, lasting(time.Second), under(newOrigin(t, levee.OriginConfig{MaxLoads: 1})))
		must(t, c.Pin(bg, "pinned"))
		held := d.hold()
		queueUp(c, "first")
		time.Sleep(1100 * time.Millisecond)
		equal(t, "stale", (<-queueUp(c, "pinned", "a")[0]).Stale, true)
		equal(t, "order", served(held, 3), "[first pinned a]")
		synctest.Wait()
	})
}

func TestWarmRefillsRedis(t *testing.T) {
	a, _, r := pair(t, fullDatabase())
	for range 2 {
		must(t, a.Warm(bg, "k"))
		equal(t, "records", r.Client().Del(bg, recordKey("k")).Val(), 1)
	}
}

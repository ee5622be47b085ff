package levee_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/testserver"
)

// brisk is a Store for tests that have to sit out its timeout.
var brisk = levee.StoreConfig{Timeout: time.Second}

// A process is an instance whose Store and log the test can see.
type process struct {
	*cache
	store *levee.Store
	log   *logbook
}

func newProcess(t *testing.T, url string, d *database, changes ...func(*config)) process {
	t.Helper()
	p, cfg := process{log: new(logbook)}, brisk
	cfg.Logger = p.log.logger()
	p.store = newStore(t, url, cfg)
	p.cache = newCache(t, d, p.store, changes...)
	return p
}

func linked(t *testing.T, url string, d *database, changes ...func(*config)) process {
	t.Helper()
	p := newProcess(t, url, d, changes...)
	synced(t, p.cache)
	return p
}

// relinks waits until the link has come back n times in all, and nothing is left to send.
func (p process) relinks(t *testing.T, n uint64) {
	t.Helper()
	eventually(t, "the link is back", func() bool { return p.store.Stats().Relinks >= n })
	synced(t, p.cache)
	must(t, p.store.Flush(within(t, 30*time.Second)))
}

func TestReadsOutliveRedis(t *testing.T) {
	for name, fault := range map[string][2]func(*testserver.RedisServer){
		"killed": {(*testserver.RedisServer).Kill, (*testserver.RedisServer).Restart},
		"frozen": {(*testserver.RedisServer).Freeze, (*testserver.RedisServer).Thaw},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, r := fullDatabase(), testserver.Redis(t)
			a := linked(t, r.URL(), d)
			reads(t, a.cache, "warm", "of warm")

			fault[0](r)
			equal(t, "source", reads(t, a.cache, "warm", "of warm").Source, levee.FromLocal)
			for _, done := range startMany(50, a.cache, "cold") {
				gets(t, done, "of cold")
			}
			equal(t, "loads", d.loadsOf("cold"), 1)
			began := time.Now()
			for _, key := range numbered("later", 50) {
				reads(t, a.cache, key, "of "+key)
			}
			if took := time.Since(began); took > 5*brisk.Timeout {
				t.Errorf("50 later reads took %v, so they waited for Redis", took)
			}
			eventually(t, "the outage is logged", func() bool { return a.log.count("redis is unavailable;") > 0 })

			fault[1](r)
			a.relinks(t, 1)
			reads(t, a.cache, "after", "of after")
			equal(t, "source", reads(t, linked(t, r.URL(), d).cache, "after", "of after").Source, levee.FromRedis)
			equal(t, "log lines", [2]int{a.log.count("redis is unavailable;"), a.log.count("redis is back")}, [2]int{1, 1})
		})
	}
}

func TestProcessStartsWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	r.Kill()
	a := newProcess(t, r.URL(), d)
	reads(t, a.cache, "k", "v1")
	err := a.WaitSynced(within(t, 300*time.Millisecond))
	wantErr(t, err, context.DeadlineExceeded)
	wantText(t, err, "connection refused")

	d.put("k", "v2") // a write that a cannot hear of
	r.Restart()
	synced(t, a.cache)
	reads(t, a.cache, "k", "v2")
}

func TestWriteThatMissesRedisIsDeferredAndSentLater(t *testing.T) {
	for name, write := range map[string]func(*cache) error{
		"Invalidate":    func(c *cache) error { return c.Invalidate(bg, "k") },
		"Set":           func(c *cache) error { return c.Set(bg, "k", "v2") },
		"InvalidateAll": func(c *cache) error { return c.InvalidateAll(bg) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, r := newDatabase("k", "v1"), testserver.Redis(t)
			proxy := testserver.Proxy(t, r.Addr())
			a, b := linked(t, proxy.URL(), d), linked(t, r.URL(), d)
			reads(t, a.cache, "k", "v1")
			reads(t, b.cache, "k", "v1")

			proxy.Cut()
			d.put("k", "v2")
			wantErr(t, write(a.cache), levee.ErrDeferred)
			reads(t, a.cache, "k", "v2")
			equal(t, "deferred", a.store.Stats().PendingWrites, 1)
			wantErr(t, a.store.Flush(within(t, 50*time.Millisecond)), context.DeadlineExceeded)

			proxy.Heal()
			eventually(t, "the write is sent", func() bool {
				reads(t, a.cache, "k", "v2") // also while Redis is back and still has v1
				return a.store.Stats().PendingWrites == 0
			})
			comesToRead(t, b.cache, "k", "v2")
		})
	}
}

func TestFullDeferredQueueBecomesInvalidateAll(t *testing.T) {
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	a, b := linked(t, proxy.URL(), d), linked(t, r.URL(), d)
	reads(t, b.cache, "k", "v1")
	proxy.Cut()
	d.put("k", "v2")
	wantErr(t, a.Invalidate(bg, append([]string{"k"}, numbered("other", pending.MaxDeferred)...)...), levee.ErrDeferred)
	equal(t, "deferred", a.store.Stats().PendingWrites, 1)
	proxy.Heal()
	comesToRead(t, b.cache, "k", "v2")
}

func TestCloseReportsWritesLeftUnsent(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	a := linked(t, r.URL(), fullDatabase())
	r.Kill()
	wantErr(t, a.Invalidate(bg, "a", "b"), levee.ErrDeferred)
	must(t, a.Close())
	err := a.store.Close()
	wantErr(t, err, levee.ErrDeferred)
	wantText(t, err, "2 not sent")
}

func TestSetWhoseReplyIsLostLeavesNoValueOverANewerOne(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v2"), testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	a, b := linked(t, proxy.URL(), d), linked(t, r.URL(), d)
	proxy.DropReplies()
	wantErr(t, a.Set(bg, "k", "v1"), levee.ErrDeferred)
	must(t, b.Set(bg, "k", "v2"))
	proxy.Heal()
	a.relinks(t, 1)
	reads(t, a.cache, "k", "v2")
	reads(t, b.cache, "k", "v2")
}

func TestUnverifiedCopyIsServedStaleOnlyIfTheOriginCannotAnswer(t *testing.T) {
	t.Parallel()
	d, r := fullDatabase(), testserver.Redis(t)
	a := linked(t, r.URL(), d)
	reads(t, a.cache, "j", "of j")
	reads(t, a.cache, "k", "of k")
	r.Restart()
	a.relinks(t, 1)
	equal(t, "source", reads(t, a.cache, "j", "of j").Source, levee.FromOrigin)
	d.takes(0, errDown)
	equal(t, "stale", reads(t, a.cache, "k", "of k").Stale, true)
}

func TestSlowRedisCannotHoldAReadPastItsDeadline(t *testing.T) {
	t.Parallel()
	d, r := fullDatabase(), testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	client := redis.NewClient(&redis.Options{Addr: proxy.Addr()})
	t.Cleanup(func() { must(t, client.Close()) })
	store, err := levee.NewStore(client, patient)
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	o := newOrigin(t, levee.OriginConfig{})
	c := synced(t, newCache(t, d, store, under(o)))

	proxy.Delay(2 * time.Second)
	for _, key := range numbered("k", 20) {
		began := time.Now()
		_, err := c.Get(within(t, 50*time.Millisecond), key)
		wantErr(t, err, context.DeadlineExceeded)
		if took := time.Since(began); took > time.Second {
			t.Fatalf("the read took %v", took)
		}
	}
	proxy.Delay(0)
	reads(t, c, "k0", "of k0")
	equal(t, "breakers opened", store.Stats().Outages+o.Stats().BreakerOpenings, 0)
}

func TestReadsSucceedAndWritesSayWhatHappenedWhenRedisRefuses(t *testing.T) {
	run := func(args ...any) func(*testing.T, *testserver.RedisServer) {
		return func(t *testing.T, r *testserver.RedisServer) { must(t, r.Client().Do(bg, args...).Err()) }
	}
	for name, fault := range map[string][2]func(*testing.T, *testserver.RedisServer){
		"NOSCRIPT": {run("script", "flush"), run("ping")},
		"OOM":      {run("config", "set", "maxmemory", "1"), run("config", "set", "maxmemory", "0")},
		"READONLY": {func(t *testing.T, r *testserver.RedisServer) {
			master := testserver.Proxy(t, r.Addr())
			master.Cut()
			run("replicaof", "127.0.0.1", master.Addr()[len("127.0.0.1:"):])(t, r)
		}, run("replicaof", "no", "one")},
		"LOADING": {func(t *testing.T, r *testserver.RedisServer) {
			// A loading server answers only after each 2 MB.
			run("eval", "for i = 1, 3000 do redis.call('SET', 'filler' .. i, string.rep('x', 8192)) end return 1", 0)(t, r)
			run("save")(t, r)
			restarted := make(chan struct{})
			go func() { r.Restart(); close(restarted) }()
			t.Cleanup(func() { <-restarted })
			eventually(t, "it is loading", func() bool { return strings.Contains(r.Client().Info(bg, "persistence").Val(), "\nloading:1") })
		}, func(*testing.T, *testserver.RedisServer) {}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDatabase("k", "v1", "set", "v1", "cold", "v1")
			r := testserver.Redis(t, "--rdbcompression", "no", "--key-load-delay", "1000")
			a, b := linked(t, r.URL(), d), linked(t, r.URL(), d)
			for _, key := range []string{"k", "set"} {
				reads(t, a.cache, key, "v1")
				reads(t, b.cache, key, "v1")
			}

			fault[0](t, r)
			reads(t, a.cache, "cold", "v1")
			d.put("k", "v2")
			d.put("set", "v2")
			for _, err := range []error{a.Invalidate(bg, "k"), a.Set(bg, "set", "v2")} {
				if err != nil && (name == "NOSCRIPT" || !errors.Is(err, levee.ErrDeferred)) {
					t.Fatal(err)
				}
			}
			for _, key := range []string{"k", "set"} {
				reads(t, a.cache, key, "v2")
				if name == "OOM" { // a full server still carries invalidations
					comesToRead(t, b.cache, key, "v2")
				}
			}

			fault[1](t, r)
			comesToRead(t, b.cache, "k", "v2")
			comesToRead(t, b.cache, "set", "v2")
		})
	}
}

func TestRestoredRedisIsWarmButBringsBackNoInvalidatedValue(t *testing.T) {
	for name, args := range map[string][]string{"RDB": nil, "AOF": {"--appendonly", "yes", "--appendfsync", "always"}} {
		for _, forgotten := range []int{0, pending.MaxRemembered} {
			if forgotten > 0 && args != nil {
				continue
			}
			t.Run(fmt.Sprint(name, " and ", forgotten, " more writes"), func(t *testing.T) {
				d, r := newDatabase("kept", "v1", "k", "v1"), testserver.Redis(t, args...)
				a := linked(t, r.URL(), d)
				reads(t, a.cache, "kept", "v1")
				reads(t, a.cache, "k", "v1")
				must(t, r.Client().Save(bg).Err())
				d.put("k", "v2")
				must(t, a.Invalidate(bg, "k"))
				if err := a.Invalidate(bg, numbered("other", forgotten)...); err != nil {
					must(t, a.store.Flush(within(t, 30*time.Second)))
				}

				relinks := a.store.Stats().Relinks
				r.Restart()
				a.relinks(t, relinks+1)
				b := linked(t, r.URL(), d)
				reads(t, b.cache, "k", "v2")
				reads(t, a.cache, "k", "v2")
				equal(t, "warm", reads(t, b.cache, "kept", "v1").Source == levee.FromRedis, forgotten == 0)
			})
		}
	}
}

func TestRestoreCannotUndoInvalidateAll(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	a := linked(t, r.URL(), d)
	reads(t, a.cache, "k", "v1")
	must(t, r.Client().Save(bg).Err())
	d.put("k", "v2")
	must(t, a.InvalidateAll(bg))
	r.Restart()
	a.relinks(t, 1)
	reads(t, linked(t, r.URL(), d).cache, "k", "v2")
}

func TestWritesAreNotRepeatedUnlessRedisCanHaveUndoneThem(t *testing.T) {
	for name, fault := range map[string]func(*testing.T, *testserver.RedisServer, *testserver.TCPProxy, process){
		"a break": func(t *testing.T, _ *testserver.RedisServer, proxy *testserver.TCPProxy, a process) {
			proxy.Cut()
			proxy.Heal()
			a.relinks(t, 1)
		},
		"an evicted mark": func(t *testing.T, r *testserver.RedisServer, _ *testserver.TCPProxy, a process) {
			marks := r.Client().Keys(bg, "levee:mark:*").Val()
			must(t, r.Client().Del(bg, marks...).Err())
			eventually(t, "the mark is back", func() bool { return r.Client().Exists(bg, marks...).Val() == 1 })
			must(t, a.store.Flush(bg))
			equal(t, "relinks", a.store.Stats().Relinks, 0)
		},
		"an empty server": func(t *testing.T, r *testserver.RedisServer, _ *testserver.TCPProxy, a process) {
			eventually(t, "the write is too old to overlap a failover", func() bool { return reads(t, a.cache, "k", "v").Age > 2500*time.Millisecond })
			r.Restart()
			a.relinks(t, 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, r := fullDatabase(), testserver.Redis(t)
			proxy := testserver.Proxy(t, r.Addr())
			a := linked(t, proxy.URL(), d)
			must(t, a.Set(bg, "k", "v"))
			fault(t, r, proxy, a)
			d.takes(0, errDown)
			reads(t, a.cache, "k", "v") // a repeat would have dropped it from both tiers
		})
	}
}

func TestStaleCopyOutlastsTheReturnOfTheLinkByOneTTL(t *testing.T) {
	t.Parallel()
	d, r := fullDatabase(), testserver.Redis(t)
	a := linked(t, r.URL(), d, func(c *config) { c.TTL, c.StaleIfError = 2*time.Second, time.Hour })
	reads(t, a.cache, "k", "of k")
	d.takes(0, errDown)
	r.Kill()
	eventually(t, "it is stale", func() bool { return reads(t, a.cache, "k", "of k").Stale })
	r.Restart()
	a.relinks(t, 1)
	reads(t, a.cache, "k", "of k")
	eventually(t, "it is no longer served", func() bool { _, err := a.Get(bg, "k"); return err != nil })
}

func TestUnverifiedCopyIsNotServedWhileAnotherProcessLoads(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	a, b := linked(t, r.URL(), d), linked(t, proxy.URL(), d)
	reads(t, b.cache, "k", "v1")
	proxy.Cut()
	d.put("k", "v2")
	must(t, a.Invalidate(bg, "k"))
	evict(t, r, journalKey)
	proxy.Heal()
	b.relinks(t, 1)

	held := d.hold()
	fromA := start(bg, a.cache, "k")
	load := <-held
	fromB := start(bg, b.cache, "k")
	eventually(t, "b stands by", func() bool { return r.Client().HExists(bg, recordKey("k"), "waited").Val() })
	load.finish()
	gets(t, fromA, "v2")
	gets(t, fromB, "v2")
}

func TestDeferredWriteOutlivesItsCache(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	a, b := linked(t, proxy.URL(), d), linked(t, r.URL(), d)
	reads(t, b.cache, "k", "v1")
	proxy.Cut()
	d.put("k", "v2")
	wantErr(t, a.Invalidate(bg, "k"), levee.ErrDeferred)
	must(t, a.Close())
	proxy.Heal()
	must(t, a.store.Flush(bg))
	comesToRead(t, b.cache, "k", "v2")
}

func TestEmptyRestartDoesNotForgetReplicaLag(t *testing.T) {
	t.Parallel()
	d, r := fullDatabase(), testserver.Redis(t)
	a := linked(t, r.URL(), d, func(c *config) { c.ReplicaLag = time.Minute })
	must(t, a.Set(bg, "k", "v"))
	eventually(t, "the write is too old to overlap a failover", func() bool { return reads(t, a.cache, "k", "v").Age > 2500*time.Millisecond })
	r.Restart()
	a.relinks(t, 1)
	reads(t, a.cache, "k", "of k")
	equal(t, "kept only for the lag", r.Client().TTL(bg, recordKey("k")).Val() <= time.Minute, true)
}

func TestCopyThatARefreshReadBeforeABreakIsUnverifiedToo(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	proxy, o := testserver.Proxy(t, r.Addr()), newOrigin(t, levee.OriginConfig{MaxLoads: 1, Timeout: levee.Off})
	a := linked(t, r.URL(), d)
	b := linked(t, proxy.URL(), d, under(o), func(c *config) { c.RefreshAhead = 1 - 1e-9 })
	reads(t, a.cache, "k", "v1")
	held := d.hold()
	start(bg, b.cache, "takes the permit")
	<-held
	equal(t, "source", reads(t, b.cache, "k", "v1").Source, levee.FromRedis)
	proxy.Cut()
	must(t, a.Invalidate(bg, "k"))
	evict(t, r, journalKey)
	proxy.Heal()
	b.relinks(t, 1)
	equal(t, "stale", reads(t, b.cache, "k", "v1").Stale, true)
}

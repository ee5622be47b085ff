package levee_test

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

const (
	journalKey    = "levee:journal:{0}"
	generationKey = "levee:generation:c"
)

func evict(t *testing.T, r *testserver.RedisServer, keys ...string) {
	t.Helper()
	equal(t, "keys evicted", r.Client().Del(bg, keys...).Val(), int64(len(keys)))
}

// exit closes a process, as a job does after its writes.
func (p process) exit(t *testing.T) {
	t.Helper()
	must(t, p.Close())
	must(t, p.store.Close())
}

func TestDroppedMessageIsMadeUpFor(t *testing.T) {
	for name, write := range map[string]func(*cache) error{
		"Invalidate":    func(c *cache) error { return c.Invalidate(bg, "k") },
		"Set":           func(c *cache) error { return c.Set(bg, "k", "v2") },
		"InvalidateAll": func(c *cache) error { return c.InvalidateAll(bg) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, r := newDatabase("k", "v1"), testserver.Redis(t)
			proxy := testserver.Proxy(t, r.Addr())
			a, b := linked(t, r.URL(), d), linked(t, proxy.URL(), d)
			reads(t, b.cache, "k", "v1")
			proxy.DropMessages()
			d.put("k", "v2")
			must(t, write(a.cache))
			a.exit(t)
			comesToRead(t, b.cache, "k", "v2")
			equal(t, "messages were dropped", proxy.DroppedMessages() > 0, true)
			equal(t, "relinks", b.store.Stats().Relinks, 0)
		})
	}
}

func TestShortBreakKeepsTheCopiesAndTheFilter(t *testing.T) {
	for name, fault := range map[string]func(*testserver.TCPProxy){
		"cut":                    (*testserver.TCPProxy).Cut,
		"frozen":                 (*testserver.TCPProxy).Freeze,
		"swallowed subscription": (*testserver.TCPProxy).SwallowSubscriptions,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, r := newDatabase("k", "v1", "same", "v1"), testserver.Redis(t)
			proxy := testserver.Proxy(t, r.Addr())
			a, b := linked(t, r.URL(), d), linked(t, proxy.URL(), d, filtered(d))
			reads(t, b.cache, "k", "v1")
			reads(t, b.cache, "same", "v1")

			fault(proxy)
			eventually(t, "the break is noticed", func() bool { s := b.store.Stats(); return !s.Linked || s.Relinks > 0 })
			d.put("k", "v2")
			d.put("inserted", "v1")
			must(t, a.Invalidate(bg, "k", "inserted"))
			evict(t, r, filterKey) // so a filter that was outdated would need a scan
			d.holdScans()
			proxy.Heal()
			b.relinks(t, 1)

			comesToRead(t, b.cache, "k", "v2")
			reads(t, b.cache, "inserted", "v1")
			equal(t, "source", reads(t, b.cache, "same", "v1").Source, levee.FromLocal)
			refusesAbsentKeys(t, b.cache)
		})
	}
}

func TestWritesThatTheJournalNoLongerHasMakeCopiesUnverified(t *testing.T) {
	for name, lose := range map[string]func(*testing.T, *testserver.RedisServer, process){
		"evicted": func(t *testing.T, r *testserver.RedisServer, _ process) { evict(t, r, journalKey) },
		"damaged": func(t *testing.T, r *testserver.RedisServer, _ process) {
			must(t, r.Client().Set(bg, journalKey, "?", 0).Err())
		},
		"overrun": func(t *testing.T, _ *testserver.RedisServer, a process) {
			must(t, a.Invalidate(bg, numbered(strings.Repeat("x", 1000), 4500)...))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, r := newDatabase("k", "v1", "same", "v1"), testserver.Redis(t)
			proxy := testserver.Proxy(t, r.Addr())
			a, b := process{store: newStore(t, r.URL(), patient)}, linked(t, proxy.URL(), d)
			a.cache = synced(t, newCache(t, d, a.store))
			reads(t, b.cache, "k", "v1")
			reads(t, b.cache, "same", "v1")
			proxy.Cut()
			d.put("k", "v2")
			must(t, a.Invalidate(bg, "k"))
			lose(t, r, a)
			a.exit(t)
			proxy.Heal()
			b.relinks(t, 1)
			reads(t, b.cache, "k", "v2")
			equal(t, "warnings", b.log.count("no longer has every write"), 1)

			// Redis vouches for the other copies, so no herd goes to the origin.
			equal(t, "source", reads(t, b.cache, "same", "v1").Source, levee.FromRedis)
			equal(t, "source", reads(t, b.cache, "same", "v1").Source, levee.FromLocal)
		})
	}
}

func TestNoEvictionUndoesInvalidateAll(t *testing.T) {
	for _, evicted := range [][]string{{generationKey}, {generationKey, journalKey}, {generationKey, journalKey, "levee:since:{0}"}} {
		t.Run(fmt.Sprint(evicted), func(t *testing.T) {
			t.Parallel()
			d, r := newDatabase("k", "v1"), testserver.Redis(t)
			proxy := testserver.Proxy(t, r.Addr())
			a, b := linked(t, r.URL(), d), linked(t, proxy.URL(), d)
			reads(t, b.cache, "k", "v1")
			proxy.Cut()
			d.put("k", "v2")
			must(t, a.InvalidateAll(bg))
			a.exit(t)
			evict(t, r, evicted...)
			proxy.Heal()
			b.relinks(t, 1)
			reads(t, linked(t, r.URL(), d).cache, "k", "v2")
			reads(t, b.cache, "k", "v2")
		})
	}
}

func TestIdleCacheHearsOfAGenerationThatReplacesALostOne(t *testing.T) {
	t.Parallel()
	d, r := fullDatabase(), testserver.Redis(t)
	a := linked(t, r.URL(), d)
	for _, name := range numbered("idle", 100) { // these come before it in the turns of the idle
		newCache(t, d, a.store, func(c *config) { c.Name = name })
	}
	idle := synced(t, newCache(t, d, a.store, func(c *config) { c.Name = "last" }))
	evict(t, r, "levee:generation:last")
	b := linked(t, r.URL(), d, func(c *config) { c.Name = "last" })

	reads(t, a.cache, "marker", "of marker")
	d.put("marker", "written")
	must(t, synced(t, newCache(t, d, b.store)).Invalidate(bg, "marker"))
	comesToRead(t, a.cache, "marker", "written")
	reads(t, idle, "k", "of k")
	equal(t, "source", reads(t, b.cache, "k", "of k").Source, levee.FromRedis)
}

func TestIdleProcessCostsTheSameWithAnyNumberOfCaches(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v"), testserver.Redis(t)
	store := newStore(t, r.URL(), patient)
	var caches []*cache
	for _, name := range numbered("c", 200) {
		caches = append(caches, newCache(t, d, store, func(c *config) { c.Name = name }))
	}
	for _, c := range caches {
		synced(t, c)
	}
	// Each heartbeat publishes one echo, and an idle process publishes nothing else.
	beats := func(n int) {
		until := commandCount(t, r, "publish") + n
		eventually(t, "heartbeats have passed", func() bool { return commandCount(t, r, "publish") >= until })
	}
	beats(2)
	scripts, before := commandCount(t, r, "evalsha"), commandCount(t, r, "publish")
	beats(2)
	scripts = commandCount(t, r, "evalsha") - scripts
	if passed := commandCount(t, r, "publish") - before; scripts > 4*(passed+1) {
		t.Errorf("%d scripts ran in %d heartbeats", scripts, passed)
	}
}

// follow makes one server the replica of another, with all of that one's data.
func follow(t *testing.T, replica, master *testserver.RedisServer) {
	t.Helper()
	host, port, err := net.SplitHostPort(master.Addr())
	must(t, err)
	must(t, replica.Client().Do(bg, "replicaof", host, port).Err())
	eventually(t, "the replica is in step", func() bool {
		return strings.Contains(replica.Client().Info(bg, "replication").Val(), "master_link_status:up")
	})
}

func TestFilterIsRebuiltAfterItsServerLosesWritesAndKeepsItsName(t *testing.T) {
	failBack := func(t *testing.T, r *testserver.RedisServer) (lose func()) {
		other := testserver.Redis(t, "--repl-diskless-sync-delay", "0")
		follow(t, other, r)
		must(t, other.Client().Do(bg, "replicaof", "no", "one").Err())
		return func() {
			follow(t, r, other)
			must(t, r.Client().Do(bg, "replicaof", "no", "one").Err())
		}
	}
	reload := func(t *testing.T, r *testserver.RedisServer) (lose func()) {
		must(t, r.Client().Save(bg).Err())
		return func() { must(t, r.Client().Do(bg, "debug", "reload", "nosave").Err()) }
	}
	for name, c := range map[string]struct {
		fork      func(*testing.T, *testserver.RedisServer) func()
		witnessed bool
	}{"failback": {failBack, true}, "failback that no process sees": {failBack, false}, "reload": {reload, true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, r := newDatabase("k", "v"), testserver.Redis(t, "--repl-diskless-sync-delay", "0", "--enable-debug-command", "local")
			reader := linked(t, r.URL(), d, filtered(d))
			lose := c.fork(t, r)
			writer := linked(t, r.URL(), d)
			d.put("inserted", "v")
			must(t, writer.Invalidate(bg, "inserted"))
			writer.exit(t)
			comesToRead(t, reader.cache, "inserted", "v")
			if !c.witnessed {
				reader.exit(t)
			}

			lose()
			if c.witnessed {
				reader.relinks(t, 1)
				equal(t, "keys refused", refusals(t, reader.cache, "inserted"), 0)
			}
			reads(t, linked(t, r.URL(), d, filtered(d)).cache, "inserted", "v")
		})
	}
}

func TestShardBehindOneAddressThatLosesWritesGetsThemAgain(t *testing.T) {
	g := testserver.Cluster(t)
	for i, limits := range []testserver.Limits{{}, {NotInScripts: []string{"info"}}} {
		d, keys := fullDatabase(), numbered(fmt.Sprint("run", i, "-"), 40)
		url := testserver.Hosted(t, limits, g.Addrs()...).URL()
		a, b := linked(t, url, d), linked(t, url, d)
		for _, key := range keys {
			reads(t, a.cache, key, "of "+key)
		}
		shard := g.Nodes()[1] // which has neither the journal nor the subscriptions
		must(t, shard.Client().Save(bg).Err())
		for _, key := range keys {
			d.put(key, "v2")
		}
		must(t, a.Invalidate(bg, keys...))
		shard.Restart()

		a.relinks(t, 1)
		for _, key := range keys {
			comesToRead(t, a.cache, key, "v2")
			comesToRead(t, b.cache, key, "v2")
		}
		a.exit(t)
		b.exit(t)
	}
}

func TestFullRedisStillCarriesWritesToAProcessThatMissedThem(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	a, b := linked(t, r.URL(), d, func(c *config) { c.ReplicaLag = time.Second }), linked(t, proxy.URL(), d)
	reads(t, b.cache, "k", "v1")
	must(t, r.Client().ConfigSet(bg, "maxmemory", "1").Err())
	proxy.DropMessages()
	d.put("k", "v2")
	must(t, a.Invalidate(bg, "k"))
	comesToRead(t, b.cache, "k", "v2")
	d.put("k", "v3")
	must(t, a.InvalidateAll(bg))
	comesToRead(t, b.cache, "k", "v3")
}

func TestWitnessesRepeatWhatRedisLosesAfterItsWriterHasExited(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1", "kept", "v1"), testserver.Redis(t)
	var witnesses []process
	for range 4 {
		witnesses = append(witnesses, linked(t, r.URL(), d))
	}
	reads(t, witnesses[0].cache, "kept", "v1")
	for _, p := range witnesses {
		reads(t, p.cache, "k", "v1")
	}
	must(t, r.Client().Save(bg).Err())
	writer := linked(t, r.URL(), d)
	d.put("k", "v2")
	must(t, writer.Invalidate(bg, "k"))
	writer.exit(t)
	for _, p := range witnesses {
		comesToRead(t, p.cache, "k", "v2")
	}

	r.Restart()
	for _, p := range witnesses {
		p.relinks(t, 1)
	}
	newcomer := linked(t, r.URL(), d)
	reads(t, newcomer.cache, "k", "v2")
	equal(t, "source", reads(t, newcomer.cache, "kept", "v1").Source, levee.FromRedis)
	entries := strings.Join(r.Client().LRange(bg, journalKey, 0, -1).Val(), "")
	equal(t, "repeats", strings.Count(entries, " c 1:k\n"), 1)
}

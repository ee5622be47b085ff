package levee_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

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

func TestJournalThatIsLostIsNoticedWithoutASubscription(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	proxy := testserver.Proxy(t, testserver.Hosted(t, testserver.Limits{Unknown: []string{"subscribe"}}, r.Addr()).Addr())
	writer, reader := linked(t, r.URL(), d), newProcess(t, proxy.URL(), d)
	eventually(t, "the reader has tried to subscribe", func() bool { return reader.WaitSynced(bg) != nil })
	reads(t, reader.cache, "k", "v1")
	proxy.Cut()
	d.put("k", "v2")
	must(t, writer.Invalidate(bg, "k"))
	evict(t, r, journalKey)
	proxy.Heal()
	comesToRead(t, reader.cache, "k", "v2")
}

func TestCacheThatFirstReadsItsGenerationDuringInvalidateAllIsCleared(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	gate, client := newEntryGate("g "), redis.NewClient(&redis.Options{Addr: r.Addr()})
	client.AddHook(gate)
	writer, proxy := onClient(t, d, client), testserver.Proxy(t, r.Addr())
	p := linked(t, proxy.URL(), d, func(c *config) { c.Name = "other" })
	proxy.Cut()
	c := newCache(t, d, p.store)
	reads(t, c, "k", "v1")

	d.put("k", "v2")
	written := make(chan error)
	go func() { written <- writer.InvalidateAll(bg) }()
	<-gate.reached
	proxy.Heal()
	synced(t, c)
	close(gate.opened)
	must(t, <-written)
	comesToRead(t, c, "k", "v2")
}

func TestFullShardsWhoseScriptsMayNotCallTimeStillCarryWrites(t *testing.T) {
	t.Parallel()
	d, g := newDatabase("k", "v1"), testserver.Cluster(t)
	url := testserver.Hosted(t, testserver.Limits{NotInScripts: []string{"time"}}, g.Addrs()...).URL()
	a, b := linked(t, url, d), linked(t, url, d, filtered(d))
	reads(t, b.cache, "k", "v1")
	for _, node := range g.Nodes() {
		must(t, node.Client().ConfigSet(bg, "maxmemory", "1").Err())
	}
	for _, key := range []string{"k", "inserted"} {
		d.put(key, "v2")
		must(t, a.Invalidate(bg, key))
		comesToRead(t, b.cache, key, "v2")
	}
}

func TestDeferredWritesToADeadShardBehindOneAddressAreAnnouncedOnce(t *testing.T) {
	t.Parallel()
	d, g := fullDatabase(), testserver.Cluster(t)
	a, dead := linked(t, testserver.Hosted(t, testserver.Limits{}, g.Addrs()...).URL(), d), g.Nodes()[1]
	key, other := keyOn(g, dead), keyOn(g, g.Nodes()[0])
	dead.Kill()
	wantErr(t, a.Invalidate(bg, key), levee.ErrDeferred)
	entries := func() string {
		return strings.Join(g.Owner(journalKey).Client().LRange(bg, journalKey, 0, -1).Val(), "")
	}

	wantErr(t, a.store.Flush(within(t, time.Second)), context.DeadlineExceeded) // it is tried many times
	must(t, a.Invalidate(bg, other))
	equal(t, "entries of the deferred write", strings.Count(entries(), ":"+key+"\n"), 1)
	dead.Restart()
	must(t, a.store.Flush(within(t, time.Minute)))
}

// A stalled process of format 1 sends no heartbeat, and only its subscription shows that it is there.
func TestFormat1SubscriberOnAnyShardBehindOneAddressIsTold(t *testing.T) {
	t.Parallel()
	g := testserver.Cluster(t)
	a := linked(t, testserver.Hosted(t, testserver.Limits{}, g.Addrs()...).URL(), fullDatabase())
	subscription := g.Nodes()[1].Client().Subscribe(bg, "levee:events:0")
	t.Cleanup(func() { _ = subscription.Close() })
	eventually(t, "it hears a write", func() bool {
		must(t, a.Invalidate(bg, "k"))
		received, _ := subscription.ReceiveTimeout(bg, 100*time.Millisecond) // nothing comes before the writer's next heartbeat
		message, _ := received.(*redis.Message)
		return message != nil && message.Payload == "1 w journal c k"
	})
}

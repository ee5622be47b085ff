package levee_test

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

// awayFrom returns n keys whose records are not on the given node.
func awayFrom(g *testserver.ClusterGroup, node *testserver.RedisServer, n int) []string {
	return slices.DeleteFunc(numbered("k", 10*n), func(key string) bool { return g.Owner(recordKey(key)) == node })[:n]
}

func TestClusterBusThatDropsMessagesLosesNoWrite(t *testing.T) {
	t.Parallel()
	d, g, keys := fullDatabase(), testserver.Cluster(t), numbered("k", 30)
	writer := linked(t, g.URL(), d)
	readers := []process{linked(t, g.URL(), d), linked(t, g.URL(), d), linked(t, g.URL(), d)} // on nodes of their choice
	for _, key := range keys {
		for _, p := range readers {
			reads(t, p.cache, key, "of "+key)
		}
		d.put(key, "v2")
	}
	g.KillBusLinks()
	must(t, writer.Invalidate(bg, keys...))
	for _, key := range keys {
		for _, p := range readers {
			comesToRead(t, p.cache, key, "v2")
		}
	}
}

func TestClusterWritesAndStartsGoOnWhileASlotMigrates(t *testing.T) {
	t.Parallel()
	d, g := newDatabase("k", "v0"), testserver.Cluster(t)
	a := linked(t, g.URL(), d, filtered(d), func(c *config) { c.ReplicaLag = 10 * time.Millisecond })
	for _, moving := range []string{filterKey, journalKey, generationKey, recordKey("k")} {
		owner := g.Owner(moving)
		g.BeginMigration(moving, g.Nodes()[(slices.Index(g.Nodes(), owner)+1)%3])
		reads(t, a.cache, "k", d.rows["k"])
		for _, stage := range []string{"before", "after"} { // the key itself has moved
			value := stage + " " + moving
			d.put("k", value)
			d.put(value, "inserted")
			must(t, a.Set(bg, "k", value))
			must(t, a.Invalidate(bg, value))
			if moving == filterKey && stage == "after" {
				break // another server's filter is not trusted, and no scan can end before the migration
			}
			b := linked(t, g.URL(), d, filtered(d))
			reads(t, b.cache, "k", value)
			reads(t, b.cache, value, "inserted")
			b.exit(t)
			if stage == "before" {
				g.MigrateKey(moving)
			}
		}
		g.FinishMigration(moving)
		synced(t, a.cache)
	}
	equal(t, "deferred writes", a.Stats().DeferredWrites, 0)
}

func TestClusterThatLosesTheJournalsShardStillCarriesTheLastWrites(t *testing.T) {
	t.Parallel()
	d, g := fullDatabase(), testserver.Cluster(t)
	a, b := linked(t, g.URL(), d), linked(t, g.URL(), d)
	dying := g.Owner(journalKey)
	keys := awayFrom(g, dying, 2)
	for _, key := range keys {
		reads(t, b.cache, key, "of "+key)
		d.put(key, "v2")
	}
	must(t, a.Invalidate(bg, keys[0]))
	dying.Kill()
	eventually(t, "the write is in a spare journal", func() bool {
		spare := "levee:journal:{1}"
		return strings.Contains(strings.Join(g.Owner(spare).Client().LRange(bg, spare, 0, -1).Val(), ""), ":"+keys[0]+"\n")
	})
	must(t, a.Invalidate(bg, keys[1]))
	for _, key := range keys {
		comesToRead(t, b.cache, key, "v2")
	}
}

// holdBackEntries gives the main journal the head that it has just after a delivery to a very large fleet.
func holdBackEntries(t *testing.T, r *testserver.RedisServer) {
	t.Helper()
	must(t, r.Client().Eval(bg, `
local now = redis.call('TIME')
local busy = string.format('%.0f', now[1] * 1000000 + now[2] + 270000)
local head = string.gsub(redis.call('LINDEX', KEYS[1], -1), '^(3 %d+ %d+ %d+ %d+) %d+', '%1 ' .. busy)
return redis.call('LSET', KEYS[1], -1, head)`, []string{journalKey}).Err())
}

func TestClusterEntryThatDiesUndeliveredWithItsWriterIsMadeUpFor(t *testing.T) {
	t.Parallel()
	d, g := fullDatabase(), testserver.Cluster(t)
	dying := g.Owner(journalKey)
	key, writer := awayFrom(g, dying, 1)[0], linked(t, g.URL(), d)
	var readers []process
	for range 4 { // each subscribes on a node of its choice
		readers = append(readers, linked(t, g.URL(), d))
		reads(t, readers[len(readers)-1].cache, key, "of "+key)
	}
	holdBackEntries(t, dying)
	d.put(key, "v2")
	must(t, writer.Invalidate(bg, key))
	dying.Kill()
	must(t, writer.Close())
	_ = writer.store.Close() // it may have begun to repeat the write
	for _, p := range readers {
		comesToRead(t, p.cache, key, "v2")
	}
}

// A partition fails a client's pipelines until it has healed.
type partition struct{ healed atomic.Bool }

func (*partition) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*partition) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (p *partition) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if p.healed.Load() {
			return next(ctx, cmds)
		}
		for _, cmd := range cmds {
			cmd.SetErr(io.EOF)
		}
		return io.EOF
	}
}

func TestClusterJournalThatIsFirstReadLateHidesNoWrite(t *testing.T) {
	t.Parallel()
	d, g, fault := fullDatabase(), testserver.Cluster(t), new(partition)
	shard := g.Owner(journalKey)
	key, writer := awayFrom(g, shard, 1)[0], linked(t, g.URL(), d)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: g.Addrs()[:2]})
	t.Cleanup(func() { _ = client.Close() })
	client.OnNewNode(func(node *redis.Client) {
		if node.Options().Addr == shard.Addr() {
			node.AddHook(fault)
		}
	})
	store, err := levee.NewStore(client, brisk)
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	reader := newCache(t, d, store)
	eventually(t, "it is linked", func() bool { s := store.Stats(); return s.Linked && s.ShardsDown == 1 })
	reads(t, reader, key, "of "+key)

	holdBackEntries(t, shard)
	d.put(key, "v2")
	must(t, writer.Invalidate(bg, key))
	fault.healed.Store(true)
	comesToRead(t, reader, key, "v2")
}

// An entryGate holds up the first append of an entry of one kind.
type entryGate struct {
	start           string // of the entry's text
	once            sync.Once
	reached, opened chan struct{}
}

func newEntryGate(start string) *entryGate {
	return &entryGate{start: start, reached: make(chan struct{}), opened: make(chan struct{})}
}

func (*entryGate) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*entryGate) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (g *entryGate) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if slices.ContainsFunc(cmd.Args(), func(arg any) bool { text, _ := arg.([]byte); return strings.HasPrefix(string(text), g.start) }) {
				g.once.Do(func() { close(g.reached); <-g.opened })
			}
		}
		return next(ctx, cmds)
	}
}

func TestClusterLoadBetweenTheStepsOfAWriteDoesNotKeepAReplicasRow(t *testing.T) {
	t.Parallel()
	d, g := newDatabase("k", "old"), testserver.Cluster(t)
	gate := newEntryGate("w ")
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: g.Addrs()})
	client.OnNewNode(func(node *redis.Client) { node.AddHook(gate) })
	writer, reader := onClient(t, d, client), instance(t, g.URL(), d, readsAReplica)

	written := make(chan error)
	go func() { written <- writer.Invalidate(bg, "k") }()
	<-gate.reached
	reads(t, reader, "k", "old")
	close(gate.opened)
	must(t, <-written)
	d.put("k", "new") // the replica has caught up
	comesToRead(t, reader, "k", "new")
}

func TestFailoverClusterClientSharesWritesWithFormat1OnChannel0(t *testing.T) {
	t.Parallel()
	d, g := newDatabase("k", "v1"), testserver.Sentinel(t)
	c := onClient(t, d, redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: g.Name(), SentinelAddrs: g.Addrs(), DB: 3}))
	old := redis.NewClient(&redis.Options{Addr: g.Master().Addr(), DB: 3})
	defer old.Close()
	equal(t, "source", reads(t, c, "k", "v1").Source, levee.FromOrigin)
	d.put("k", "v2")
	must(t, old.Del(bg, recordKey("k")).Err())
	must(t, old.Publish(bg, "levee:events:0", "1 w XBOHV6LDAS62PTXO c k").Err())
	comesToRead(t, c, "k", "v2")

	must(t, old.Expire(bg, "levee:since:{0}", 30*24*time.Hour).Err()) // as its heartbeat does
	events := old.Subscribe(bg, "levee:events:0")
	defer events.Close()
	_, err := events.Receive(bg)
	must(t, err)
	must(t, c.Invalidate(bg, "k"))
	m, err := events.ReceiveMessage(within(t, 30*time.Second))
	must(t, err)
	equal(t, "message", m.Payload, "1 w journal c k")
}

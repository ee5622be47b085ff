package levee_test

// These tests have Redis undo writes that it has acknowledged.

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/testserver"
)

// keyOn returns a key whose record is on the node.
func keyOn(g *testserver.ClusterGroup, node *testserver.RedisServer) string {
	keys := numbered("k", 100)
	return keys[slices.IndexFunc(keys, func(key string) bool { return g.Owner(recordKey(key)) == node })]
}

// outlastTheMargin waits until no write so far would be repeated merely for being recent.
func outlastTheMargin() { time.Sleep(pending.RepeatMargin + 500*time.Millisecond) }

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
		if limits.NotInScripts == nil { // without INFO, the restart may look like any other break
			equal(t, "warnings", a.log.count("replaced or has lost data"), 1)
		}
		a.exit(t)
		b.exit(t)
	}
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

func TestWitnessRepeatsAWriteThatItReadsTogetherWithItsLoss(t *testing.T) {
	t.Parallel()
	d, g := fullDatabase(), testserver.Cluster(t)
	hosted, shard := testserver.Hosted(t, testserver.Limits{}, g.Addrs()...), g.Nodes()[1]
	proxy, key := testserver.Proxy(t, hosted.Addr()), keyOn(g, shard)
	witness, writer := linked(t, proxy.URL(), d), linked(t, hosted.URL(), d)
	reads(t, witness.cache, key, "of "+key)
	must(t, shard.Client().Save(bg).Err())
	proxy.Cut()
	d.put(key, "v2")
	must(t, writer.Invalidate(bg, key))
	writer.exit(t)
	shard.Restart()
	eventually(t, "the shard serves", func() bool { return shard.Client().Exists(bg, recordKey(key)).Val() == 1 })
	proxy.Heal()
	witness.relinks(t, 1)
	comesToRead(t, witness.cache, key, "v2")
}

func TestClusterWriteThatTheTargetOfAMigrationLosesIsRepeated(t *testing.T) {
	t.Parallel()
	d, g := fullDatabase(), testserver.Cluster(t)
	key, target := keyOn(g, g.Nodes()[0]), g.Nodes()[1]
	a := linked(t, g.URL(), d)
	reads(t, a.cache, key, "of "+key)
	g.BeginMigration(recordKey(key), target)
	g.MigrateKey(recordKey(key))
	must(t, target.Client().Save(bg).Err())
	d.put(key, "v2")
	must(t, a.Invalidate(bg, key))

	target.Restart()
	a.relinks(t, 1)
	g.FinishMigration(recordKey(key))
	reads(t, linked(t, g.URL(), d).cache, key, "v2")
}

func TestSnapshotWithoutTheTimeThatItsDataBeganIsNotTakenForEmpty(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	a := linked(t, r.URL(), d)
	reads(t, a.cache, "k", "v1")
	evict(t, r, "levee:since:{0}")
	must(t, r.Client().Save(bg).Err())
	d.put("k", "v2")
	must(t, a.Invalidate(bg, "k"))
	outlastTheMargin()
	r.Restart()
	a.relinks(t, 1)
	comesToRead(t, a.cache, "k", "v2")
}

func TestReaderThatStartsOnAnEmptiedRedisDoesNotTrustItsReplica(t *testing.T) {
	t.Parallel()
	replica, r := newDatabase("k", "old"), testserver.Redis(t)
	writer := linked(t, r.URL(), replica)
	must(t, writer.Invalidate(bg, "k"))
	outlastTheMargin()
	r.Restart()
	writer.relinks(t, 1)
	reads(t, linked(t, r.URL(), replica, readsAReplica).cache, "k", "old")
	if left := r.Client().TTL(bg, recordKey("k")).Val(); left > time.Minute+time.Second {
		t.Errorf("the replica's row from before the write is kept for %v, with a ReplicaLag of 1m", left)
	}
}

package levee_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

// keysOwnedBy returns keys whose records are on the master.
func keysOwnedBy(g *testserver.ClusterGroup, master *testserver.RedisServer) (keys []string) {
	for _, key := range numbered("k", 100) {
		if g.Owner(recordKey(key)) == master {
			keys = append(keys, key)
		}
	}
	return keys
}

// comesToHaveShards waits until the process is linked, and counts that many shards.
func comesToHaveShards(t *testing.T, p process, shards, down int) {
	t.Helper()
	eventually(t, "the process knows its shards", func() bool {
		s := p.store.Stats()
		return s.Linked && s.Shards == shards && s.ShardsDown == down && (down > 0 || s.PendingWrites == 0)
	})
}

func TestClusterKeepsAFailedMasterDownAndTheOthersUp(t *testing.T) {
	t.Parallel()
	d, g := fullDatabase(), testserver.Cluster(t)
	a := linked(t, g.URL(), d)
	healthy := g.Owner("levee:generation:c")
	var dead *testserver.RedisServer // it has nothing but records
	for _, node := range g.Nodes() {
		if node != healthy && node != g.Owner("levee:filter:{c}") {
			dead = node
		}
	}
	lost, safe := keysOwnedBy(g, dead), keysOwnedBy(g, healthy)

	dead.Kill()
	mapsRead := func() (n int) {
		for _, node := range g.Nodes() {
			if node != dead {
				n += commandCount(t, node, "cluster|slots") + commandCount(t, node, "cluster")
			}
		}
		return n
	}
	for _, node := range g.Nodes() {
		eventually(t, "the master is declared failed", func() bool {
			return node == dead || strings.Contains(node.Client().ClusterNodes(bg).Val(), "master,fail,")
		})
	}
	b := newProcess(t, g.URL(), d) // it has never seen the master alive
	comesToHaveShards(t, a, 3, 1)
	comesToHaveShards(t, b, 3, 1)
	before := mapsRead()
	eventually(t, "the map has been read several times", func() bool {
		for _, p := range []process{a, b} {
			wantErr(t, p.Invalidate(bg, lost...), levee.ErrDeferred)
			must(t, p.Invalidate(bg, safe...))
		}
		return mapsRead() >= before+8
	})
	share(t, d, a.cache, b.cache, safe[0])
	equal(t, "outages", [2]uint64{a.store.Stats().Outages, b.store.Stats().Outages}, [2]uint64{1, 0})
	equal(t, "returns logged", a.log.count("is back")+b.log.count("is back"), 0)

	dead.Restart()
	comesToHaveShards(t, a, 3, 0)
	comesToHaveShards(t, b, 3, 0)
	eventually(t, "the return is logged", func() bool { return a.log.count("is back") > 0 })
}

func TestClusterMasterIsAShardOnlyWhileItOwnsASlot(t *testing.T) {
	t.Parallel()
	d, g := fullDatabase(), testserver.Cluster(t)
	first, added := g.Owner(recordKey("k")), g.AddNode()
	rules := []any{"acl", "setuser", "levee", "on", ">password", "resetchannels"}
	for rule := range strings.FieldsSeq(aclRules + " +cluster|slots +command") {
		rules = append(rules, rule)
	}
	for _, node := range g.Nodes() {
		must(t, node.Client().Do(bg, rules...).Err())
	}
	// go-redis learns of a master with no slots only from CLUSTER SHARDS, which b may not call.
	a, b := linked(t, g.URL(), d), linked(t, "redis+cluster://levee:password@"+added.Addr(), d)
	equal(t, "shards", a.store.Stats().Shards+b.store.Stats().Shards, 6)

	for _, step := range []struct {
		to     *testserver.RedisServer
		shards int
	}{{added, 4}, {first, 3}} {
		g.BeginMigration(recordKey("k"), step.to)
		g.FinishMigration(recordKey("k"))
		comesToHaveShards(t, a, step.shards, 0)
		comesToHaveShards(t, b, step.shards, 0)
		d.put("k", step.to.Addr())
		must(t, b.Invalidate(bg, "k"))
		comesToRead(t, a.cache, "k", step.to.Addr())
		eventually(t, "the record is on the new owner", func() bool { return step.to.Client().Exists(bg, recordKey("k")).Val() == 1 })
	}
}

func TestClusterFailoverIsFollowed(t *testing.T) {
	t.Parallel()
	d, g := fullDatabase(), testserver.ClusterWithReplicas(t)
	a := linked(t, g.URL(), d)
	b := onClient(t, d, redis.NewClusterClient(&redis.ClusterOptions{Addrs: g.Addrs()}))
	for i, crash := range []bool{false, true} {
		old := g.Nodes()[i]
		keys := keysOwnedBy(g, old)
		reads(t, b, keys[0], "of "+keys[0])
		d.put(keys[0], "v2")
		if crash {
			old.Kill()
			wantErr(t, a.Invalidate(bg, keys[0]), levee.ErrDeferred)
		}
		promoted := g.Failover(old)
		if !crash {
			_ = a.Invalidate(bg, keys[0]) // it is deferred if the new shard has yet to come up
		}
		comesToRead(t, b, keys[0], "v2")

		// A read stores its value once the process has the new shard in use.
		for i, c := range []*cache{a.cache, b} {
			key := keys[1+i]
			eventually(t, "a value is stored on the new master", func() bool {
				_ = c.Invalidate(bg, key)
				reads(t, c, key, "of "+key)
				return promoted.Client().Exists(bg, recordKey(key)).Val() == 1
			})
			synced(t, c)
		}
		comesToHaveShards(t, a, 3, 0)
	}
}

func TestClusterWithTLSNeedsOnlyTheURLsName(t *testing.T) {
	t.Parallel()
	d, cert := newDatabase(), testserver.Certificate(t, "localhost")
	g := testserver.ClusterTLS(t, cert)
	byAddress := "rediss+cluster://" + g.Addrs()[0]
	byName := strings.Replace(byAddress, "127.0.0.1", "localhost", 1)
	share(t, d, instance(t, overTLS(byName, cert), d), instance(t, overTLS(byAddress, cert)+"&tls_server_name=localhost", d), "k")

	distrusts(t, overTLS(byAddress, cert), "IP SANs")
	distrusts(t, overTLS(byName, cert)+"&tls_verify_node_host=true", "IP SANs")
	distrusts(t, overTLS(byName, cert)+"&tls_server_name=other.test", "not other.test")
	distrusts(t, byName, "unknown authority")
}

func TestFailoverClusterClientHearsTheWritesOfItsDatabase(t *testing.T) {
	t.Parallel()
	d, g := newDatabase(), testserver.Sentinel(t)
	for _, db := range []int{0, 3} {
		var strayConnects atomic.Int64
		a := onClient(t, d, redis.NewFailoverClusterClient(&redis.FailoverOptions{
			MasterName: g.Name(), SentinelAddrs: g.Addrs(), DB: db,
			OnConnect: func(ctx context.Context, conn *redis.Conn) error {
				if err := conn.Ping(ctx).Err(); err != nil && ctx.Err() == nil {
					strayConnects.Add(1)
				}
				return nil
			},
		}))
		b := instance(t, fmt.Sprintf("redis+sentinel://%s/%s/%d", g.Addrs()[0], g.Name(), db), d)
		share(t, d, a, b, "from a")
		share(t, d, b, a, "from b")
		equal(t, "calls of OnConnect with no server", strayConnects.Load(), 0)
	}
}

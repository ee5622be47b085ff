package pipe

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/slot"
	"github.com/levee/levee/internal/testserver"
)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func comesTrue(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// onCluster returns a pipe that has read its map, with every shard up.
func onCluster(t *testing.T, o *redis.ClusterOptions) *Pipe {
	t.Helper()
	client := redis.NewClusterClient(o)
	p, err := New(client, 5*time.Second)
	noError(t, err)
	t.Cleanup(func() {
		p.Close()
		_ = client.Close()
	})
	var shards []*Shard
	comesTrue(t, "the map is read", func() bool { shards, _ = p.Shards(); return len(shards) > 0 })
	for _, s := range shards {
		s.Restore()
	}
	return p
}

// renaming is a user's NewClient that keeps nothing of the address that it is given.
func renaming(o *redis.Options) *redis.Client {
	return redis.NewClient(&redis.Options{Addr: strings.Replace(o.Addr, "127.0.0.1", "renamed", 1), Dialer: dialLoopback})
}

func dialLoopback(ctx context.Context, network, addr string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+portOf(addr))
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// knowsEveryOwner checks about nine slots in ten.
func knowsEveryOwner(t *testing.T, name string, p *Pipe, g *testserver.ClusterGroup) {
	t.Helper()
	if shards, err := p.Shards(); len(shards) != 3 || err != nil || p.Unowned() != nil {
		t.Fatalf("%s: got %d shards, %v and %v", name, len(shards), err, p.Unowned())
	}
	for i := range 3 * slot.Count {
		key := strconv.Itoa(i)
		if got, want := p.Shard(key).Addr(), g.Owner(key).Addr(); portOf(got) != portOf(want) {
			t.Fatalf("%s: key %s is on %s, not %s", name, key, want, got)
		}
	}
}

func TestClusterOwnersAreKnownWithAnyClient(t *testing.T) {
	t.Parallel()
	ctx, g := t.Context(), testserver.Cluster(t)
	witness, dead := g.Nodes()[0].Client(), g.Nodes()[2]
	for _, node := range g.Nodes() {
		noError(t, node.Client().Do(ctx, "acl", "setuser", "shards", "on", ">p", "+@all", "-cluster|slots").Err())
	}
	knowsEveryOwner(t, "only CLUSTER SHARDS", onCluster(t, &redis.ClusterOptions{Addrs: g.Addrs(), Username: "shards", Password: "p"}), g)

	pipes := map[string]*Pipe{
		"plain":     onCluster(t, &redis.ClusterOptions{Addrs: g.Addrs()}),
		"Dialer":    onCluster(t, &redis.ClusterOptions{Addrs: []string{"seed:" + portOf(g.Addrs()[0])}, Dialer: dialLoopback}),
		"NewClient": onCluster(t, &redis.ClusterOptions{Addrs: g.Addrs(), NewClient: renaming}),
		"ClusterSlots": onCluster(t, &redis.ClusterOptions{ClusterSlots: func(ctx context.Context) ([]redis.ClusterSlot, error) {
			return witness.ClusterSlots(ctx).Result() //nolint:staticcheck // CLUSTER SHARDS can leave out the slots of a failed master.
		}}),
	}
	for name, p := range pipes {
		knowsEveryOwner(t, name, p, g)
	}

	dead.Kill()
	for _, node := range g.Nodes()[:2] {
		comesTrue(t, "the master is declared failed", func() bool {
			return strings.Contains(node.Client().ClusterNodes(ctx).Val(), "master,fail,")
		})
	}
	pipes["late"] = onCluster(t, &redis.ClusterOptions{Addrs: g.Addrs()[:1]})
	// A slot that changes hands shows when each pipe has read the map again.
	g.BeginMigration("b", g.Nodes()[1])
	g.FinishMigration("b")
	for name, p := range pipes {
		comesTrue(t, name+" has the new map", func() bool { return portOf(p.Shard("b").Addr()) == portOf(g.Addrs()[1]) })
		knowsEveryOwner(t, name, p, g)
	}
}

func TestClusterNodesThatAnnounceNoHostAreFound(t *testing.T) {
	t.Parallel()
	g := testserver.Cluster(t)
	for _, node := range g.Nodes() {
		noError(t, node.Client().ConfigSet(t.Context(), "cluster-preferred-endpoint-type", "unknown-endpoint").Err())
	}
	knowsEveryOwner(t, "no host", onCluster(t, &redis.ClusterOptions{Addrs: g.Addrs()[:1]}), g)
}

func TestClusterSlotWithNoOwnerHasNoShardAndTripsNone(t *testing.T) {
	t.Parallel()
	g := testserver.Cluster(t)
	p, script := onCluster(t, &redis.ClusterOptions{Addrs: g.Addrs()}), NewScript("return 1")
	owner := g.Owner("a").Client()
	noError(t, owner.ClusterDelSlots(t.Context(), slot.Of("a")).Err())
	if err := p.Do(script.Call("a")).Err(); err == nil {
		t.Error("a slot with no owner took a call")
	}
	for _, node := range g.Nodes() {
		_ = node.Client().ClusterDelSlots(t.Context(), slot.Of("a")) // a node that knows already refuses
	}
	comesTrue(t, "the slot has no shard", func() bool { return p.Shard("a") == nil })
	if err := p.Unowned(); err == nil || !strings.Contains(err.Error(), "for 1 of") || p.AllUp() {
		t.Errorf("got %v, and AllUp is %v", err, p.AllUp())
	}
	if gone, kept := p.Do(script.Call("a")).Err(), p.Do(script.Call("d")).Err(); !errors.Is(gone, ErrDown) || kept != nil || p.Trips() != 0 {
		t.Errorf("got %v for that slot and %v for another of its master's, after %d trips", gone, kept, p.Trips())
	}

	noError(t, owner.ClusterAddSlots(t.Context(), slot.Of("a")).Err())
	comesTrue(t, "the slot is back", p.AllUp)
}

func TestClusterProbeFollowsAskAndMovedAndRunsOnce(t *testing.T) {
	t.Parallel()
	g := testserver.Cluster(t)
	to := g.AddNode()
	p, count := onCluster(t, &redis.ClusterOptions{Addrs: g.Addrs()}), NewScript("return redis.call('INCR', KEYS[1])")
	source, runs := p.Shard("a"), int64(0)
	probe := func(when string) {
		t.Helper()
		c := count.Call("a")
		source.Probe(c)
		runs++
		if n, err := c.Result(); n != runs || err != nil {
			t.Fatalf("%s: got %v and %v, want %d", when, n, err, runs)
		}
	}
	probe("at rest")
	g.BeginMigration("a", to)
	probe("before the key has moved")
	g.MigrateKey("a")
	probe("after ASK")
	source.Trip(ErrDown)
	probe("after ASK from a shard that is down")
	g.FinishMigration("a")
	probe("after MOVED")
	comesTrue(t, "the target is a shard", func() bool { return p.Shard("a").Addr() == to.Addr() })
	if p.Trips() != 1 {
		t.Errorf("got %d trips", p.Trips())
	}
}

package testserver

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/levee/levee/internal/scratch"
)

// wantProgramEnv may hold the path of the program that a Cluster's nodes must be running.
// It keeps a run that is meant for another version from passing on the usual one.
const wantProgramEnv = "LEVEE_WANT_REDIS"

// ClusterGroup is a Redis Cluster that begins with three masters.
type ClusterGroup struct {
	members
	cluster *scratch.Cluster
}

// Cluster starts a cluster without replicas, whose living shards go on serving when one is lost.
func Cluster(t testing.TB) *ClusterGroup {
	t.Helper()
	return startCluster(t, scratch.ClusterConfig{})
}

// ClusterWithReplicas is Cluster with a replica for each master. None takes over before Failover.
func ClusterWithReplicas(t testing.TB) *ClusterGroup {
	t.Helper()
	return startCluster(t, scratch.ClusterConfig{Replicas: true})
}

// ClusterTLS is Cluster with nodes that speak only TLS, and announce their IP addresses.
func ClusterTLS(t testing.TB, cert *scratch.Certificate) *ClusterGroup {
	t.Helper()
	return startCluster(t, scratch.ClusterConfig{Certificate: cert})
}

func startCluster(t testing.TB, config scratch.ClusterConfig) *ClusterGroup {
	t.Helper()
	cluster := start(t, func(ctx context.Context) (*scratch.Cluster, error) { return scratch.StartClusterWith(ctx, config) })
	if want := os.Getenv(wantProgramEnv); want != "" {
		info, err := cluster.Nodes()[0].Client().InfoMap(context.Background(), "server").Result()
		check(t, err)
		if got := info["Server"]["executable"]; got != want {
			t.Fatalf("the Cluster runs %s, but %s is %s", got, wantProgramEnv, want)
		}
	}
	return &ClusterGroup{members{t: t}, cluster}
}

// Nodes returns the masters: the first three in the order of their slots, and then those that were added.
func (g *ClusterGroup) Nodes() []*RedisServer {
	var nodes []*RedisServer
	for _, node := range g.cluster.Nodes() {
		nodes = append(nodes, g.wrap(node))
	}
	return nodes
}

// Addrs returns the addresses of Nodes.
func (g *ClusterGroup) Addrs() []string {
	var addrs []string
	for _, node := range g.cluster.Nodes() {
		addrs = append(addrs, node.Addr())
	}
	return addrs
}

// URL returns the URL of a Cluster without TLS.
func (g *ClusterGroup) URL() string { return "redis+cluster://" + strings.Join(g.Addrs(), ",") }

// Owner returns the master of the key's slot, dead or alive.
func (g *ClusterGroup) Owner(redisKey string) *RedisServer { return g.wrap(g.cluster.Owner(redisKey)) }

// Replica returns the master's replica.
func (g *ClusterGroup) Replica(master *RedisServer) *RedisServer {
	g.t.Helper()
	replica := g.cluster.Replica(master.Redis)
	if replica == nil {
		g.t.Fatalf("test server: %s has no replica", master.Addr())
	}
	return g.wrap(replica)
}

// Replace gives the slots of dead to a new, empty node on a new port.
func (g *ClusterGroup) Replace(dead *RedisServer) *RedisServer {
	g.t.Helper()
	node, err := g.cluster.Replace(context.Background(), dead.Redis)
	check(g.t, err)
	return g.wrap(node)
}

// Failover has the master's replica take over, and returns it. A master that runs becomes
// its replica. If the master has been killed, the others hold an election.
func (g *ClusterGroup) Failover(master *RedisServer) *RedisServer {
	g.t.Helper()
	node, err := g.cluster.Failover(context.Background(), master.Redis)
	check(g.t, err)
	return g.wrap(node)
}

// AddNode adds a master with no slots.
func (g *ClusterGroup) AddNode() *RedisServer {
	g.t.Helper()
	node, err := g.cluster.AddNode(context.Background())
	check(g.t, err)
	return g.wrap(node)
}

// BeginMigration starts to move the key's slot to another master, and moves no key yet.
func (g *ClusterGroup) BeginMigration(redisKey string, to *RedisServer) {
	g.t.Helper()
	check(g.t, g.cluster.BeginMigration(context.Background(), redisKey, to.Redis))
}

// MigrateKey moves one key of a slot that is migrating.
func (g *ClusterGroup) MigrateKey(redisKey string) {
	g.t.Helper()
	check(g.t, g.cluster.MigrateKey(context.Background(), redisKey))
}

// FinishMigration moves the rest of the key's slot, and waits until every node knows its new owner.
func (g *ClusterGroup) FinishMigration(redisKey string) {
	g.t.Helper()
	check(g.t, g.cluster.FinishMigration(context.Background(), redisKey))
}

// KillBusLinks closes the connections between the nodes, which lose what is published
// until they have made new ones.
func (g *ClusterGroup) KillBusLinks() {
	g.t.Helper()
	check(g.t, g.cluster.KillBusLinks(context.Background()))
}

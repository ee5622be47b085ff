package testserver

import (
	"context"
	"sync"
	"testing"

	"github.com/levee/levee/internal/scratch"
)

// members hands out one RedisServer for each server, so that tests can compare them with ==.
type members struct {
	t       testing.TB
	wrapped sync.Map
}

func (m *members) wrap(r *scratch.Redis) *RedisServer {
	server, _ := m.wrapped.LoadOrStore(r, &RedisServer{r, m.t})
	return server.(*RedisServer)
}

// SentinelGroup is a master, its replica and a sentinel.
type SentinelGroup struct {
	members
	group *scratch.Sentinel
}

// Sentinel starts a group that is ready to fail over.
func Sentinel(t testing.TB) *SentinelGroup {
	t.Helper()
	return &SentinelGroup{members{t: t}, start(t, scratch.StartSentinel)}
}

// Name returns the name under which the sentinels know the master.
func (g *SentinelGroup) Name() string { return scratch.SentinelName }

// Addrs returns the addresses of the sentinels.
func (g *SentinelGroup) Addrs() []string { return g.group.Addrs() }

// Master returns the server that the sentinel now takes for the master.
func (g *SentinelGroup) Master() *RedisServer {
	g.t.Helper()
	master, _, err := g.group.Roles(context.Background())
	check(g.t, err)
	return g.wrap(master)
}

// Replica returns the other server.
func (g *SentinelGroup) Replica() *RedisServer {
	g.t.Helper()
	_, replica, err := g.group.Roles(context.Background())
	check(g.t, err)
	return g.wrap(replica)
}

// Failover promotes the replica and waits until the sentinel has switched to it.
func (g *SentinelGroup) Failover() {
	g.t.Helper()
	check(g.t, g.group.Failover(context.Background()))
}

// ClusterGroup is a Redis Cluster of three masters without replicas.
type ClusterGroup struct {
	members
	cluster *scratch.Cluster
}

// Cluster starts a cluster whose living shards go on serving when one is lost.
func Cluster(t testing.TB) *ClusterGroup {
	t.Helper()
	return &ClusterGroup{members{t: t}, start(t, scratch.StartCluster)}
}

// Nodes returns the masters in the order of their slots.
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

// Owner returns the master of the key's slot, dead or alive.
func (g *ClusterGroup) Owner(redisKey string) *RedisServer { return g.wrap(g.cluster.Owner(redisKey)) }

// Replace gives the slots of dead to a new, empty node on a new port.
func (g *ClusterGroup) Replace(dead *RedisServer) *RedisServer {
	g.t.Helper()
	node, err := g.cluster.Replace(context.Background(), dead.Redis)
	check(g.t, err)
	return g.wrap(node)
}

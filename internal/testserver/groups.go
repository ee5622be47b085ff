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

// SentinelTLS starts a group that speaks only TLS, and gives the master's IP address.
func SentinelTLS(t testing.TB, cert *scratch.Certificate) *SentinelGroup {
	t.Helper()
	return &SentinelGroup{members{t: t}, start(t, func(ctx context.Context) (*scratch.Sentinel, error) {
		return scratch.StartSentinelTLS(ctx, cert)
	})}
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

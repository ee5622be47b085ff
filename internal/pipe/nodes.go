package pipe

// This file finds go-redis's client for each master of a Cluster. Clients made here
// would lack the user's hooks, and would double the connections.

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/slot"
)

// knownNodes returns the clients of the masters and replicas that go-redis knows of, and
// fails if it has yet to learn of any. It asks no server: go-redis tries the nodes one by
// one, and would wait out its own timeout on the very master that is being replaced.
func knownNodes(ctx context.Context, cluster *redis.ClusterClient) (nodes []*redis.Client, err error) {
	ctx, cancel := context.WithCancel(ctx)
	cancel() // go-redis then makes do with the map that it has
	var mu sync.Mutex
	add := func(_ context.Context, node *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		nodes = append(nodes, node)
		return nil
	}
	err = errors.Join(cluster.ForEachMaster(ctx, add), cluster.ForEachSlave(ctx, add))
	return nodes, err
}

// reloadNodes is knownNodes after go-redis has read its map again.
func reloadNodes(ctx context.Context, cluster *redis.ClusterClient) ([]*redis.Client, error) {
	if err := cluster.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil }); err != nil {
		return nil, err
	}
	return knownNodes(ctx, cluster)
}

// answersTo reports whether node is the client of the server that announces addr.
func answersTo(node *redis.Client, addr string) bool { return node.Options().NodeAddress == addr }

// findMasters returns the client for each address in claims that has one. before is its
// last result.
func findMasters(ctx context.Context, cluster *redis.ClusterClient, claims []claim, nodes []*redis.Client,
	before map[string]*redis.Client,
) map[string]*redis.Client {
	named := func(addr string) int {
		return slices.IndexFunc(nodes, func(node *redis.Client) bool { return answersTo(node, addr) })
	}
	if slices.ContainsFunc(claims, func(c claim) bool { return named(c.addr) < 0 }) {
		if reloaded, err := reloadNodes(ctx, cluster); err == nil {
			nodes = reloaded
		}
	}
	masters := make(map[string]*redis.Client)
	for _, c := range claims {
		if masters[c.addr] != nil {
			continue
		}
		if i := named(c.addr); i >= 0 {
			masters[c.addr] = nodes[i]
		} else if routed := routeOf(ctx, cluster, c); routed != nil {
			masters[c.addr] = routed
		} else if slices.Contains(nodes, before[c.addr]) {
			masters[c.addr] = before[c.addr]
		}
	}
	return masters
}

// routeOf returns the client to which go-redis sends the claim's keys, or nil if it has
// none for them. It is for a client that does not bear its server's address: go-redis fills
// in a missing host or port, and a user's NewClient may change anything.
func routeOf(ctx context.Context, cluster *redis.ClusterClient, c claim) *redis.Client {
	// go-redis picks among the living masters by chance if it has no route. It takes two of
	// those to declare a third failed, so this many answers agree once in 2^31 tries at most.
	const answers = 32
	key, ok := keyIn(c)
	if !ok {
		return nil
	}
	var route *redis.Client
	for range answers {
		master, err := cluster.MasterForKey(ctx, key)
		if err != nil || route != nil && master != route {
			return nil
		}
		route = master
	}
	return route
}

// keyIn fails only for a claim that has no real slot, which a user's ClusterSlots could make.
func keyIn(c claim) (key string, ok bool) {
	const enough = 1 << 17 // the numbers below this reach every slot
	for i := range enough {
		key = strconv.Itoa(i)
		if n := slot.Of(key); c.first <= n && n <= c.last {
			return key, true
		}
	}
	return "", false
}

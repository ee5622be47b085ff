package pipe

// This file keeps a Cluster's slot map up to date.
//
// go-redis has a map too, but will not show it. Asked for the master of a slot that it
// has none for, it names any node, and Redis 8 tells it that a failed master has no slots.
// So the pipe reads a map of its own, and takes only the nodes' clients from go-redis.

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// How long the map goes unread.
const (
	mapPause         = time.Second
	mapPauseWhenDown = 250 * time.Millisecond // a replica may take over at any moment
	mapPauseAtLeast  = 50 * time.Millisecond  // however many redirects come
)

var errNoSlots = errors.New("no master of the Cluster owns a slot")

// A cluster follows the owners of a Redis Cluster's slots, with one shard for each.
type cluster struct {
	pipe   *Pipe
	client *redis.ClusterClient
	doubts chan struct{}

	slots      atomic.Pointer[slotMap]
	publishing sync.Mutex // keeps a new map from bringing in shards after close

	// Only follow's goroutine uses these.
	source  *redis.Client            // the node that gave the last map
	masters map[string]*redis.Client // of that map, by the address that each announces
}

func newCluster(p *Pipe, client *redis.ClusterClient) *cluster {
	c := &cluster{pipe: p, client: client, doubts: make(chan struct{}, 1)}
	c.slots.Store(&slotMap{})
	return c
}

// doubt has the map read again soon.
func (c *cluster) doubt() {
	select {
	case c.doubts <- struct{}{}:
	default:
	}
}

// follow has a goroutine to itself because it may wait on the client's own timeouts.
func (c *cluster) follow() {
	ctx := c.pipe.ctx
	for ctx.Err() == nil {
		if err := c.refresh(ctx); err != nil {
			c.keepMap(err)
		}
		pause := mapPause
		if !c.pipe.AllUp() {
			pause = mapPauseWhenDown
		}
		wait(ctx, mapPauseAtLeast, nil)
		wait(ctx, pause-mapPauseAtLeast, c.doubts)
	}
}

func wait(ctx context.Context, d time.Duration, interrupt <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-interrupt:
	case <-ctx.Done():
	}
}

func (c *cluster) refresh(ctx context.Context) error {
	nodes, err := knownNodes(ctx, c.client)
	if err != nil {
		if nodes, err = reloadNodes(ctx, c.client); err != nil {
			return err
		}
	}
	claims, err := c.readClaims(ctx, nodes)
	if err != nil {
		c.client.ReloadState(ctx) // every node may have a new address, which only the seeds lead to
		return err
	}
	c.masters = findMasters(ctx, c.client, claims, nodes, c.masters)
	if len(c.masters) == 0 {
		return errNoSlots
	}
	if c.publish(claims) {
		c.client.ReloadState(ctx) // it routes the calls that are redirected
	}
	return nil
}

// readClaims returns the map as the first node to answer has it, or as the user's
// own ClusterSlots does.
func (c *cluster) readClaims(ctx context.Context, nodes []*redis.Client) ([]claim, error) {
	if custom := c.client.Options().ClusterSlots; custom != nil {
		slots, err := custom(ctx)
		if err != nil {
			return nil, err
		}
		return claimsOf(slots)
	}
	var failure error
	for _, node := range c.byTrust(nodes) {
		claims, err := askNode(ctx, node, max(c.pipe.timeout, time.Second))
		if err == nil {
			c.source = node
			return claims, nil
		}
		failure = cmp.Or(failure, err)
	}
	return nil, cmp.Or(failure, errNoSlots)
}

// byTrust sorts the nodes into the order in which to ask them. A shard that is down may be
// silent, or cut off from the others with an old map. Among those that are up the last
// source comes first, since nodes learn of a change at different times, and to go from one
// to another would take the map back and forth. Chance spreads a fleet over the nodes.
func (c *cluster) byTrust(nodes []*redis.Client) []*redis.Client {
	const lastSource, up, down = -2, -1, 1 // a node that is no shard has 0
	rank := make(map[*redis.Client]int)
	for _, s := range c.slots.Load().shards {
		switch {
		case !s.Up():
			rank[s.client] = down
		case s.client == c.source:
			rank[s.client] = lastSource
		default:
			rank[s.client] = up
		}
	}
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	slices.SortStableFunc(nodes, func(a, b *redis.Client) int { return rank[a] - rank[b] })
	return nodes
}

// publish puts the claims into use, and reports whether they are news. A master keeps its
// shard for as long as it owns a slot.
func (c *cluster) publish(claims []claim) (changed bool) {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	if c.pipe.ctx.Err() != nil {
		return false
	}
	old, next := c.slots.Load(), &slotMap{}
	shards := make(map[*redis.Client]*Shard)
	for _, s := range old.shards {
		shards[s.client] = s
	}
	for _, claim := range claims {
		master := c.masters[claim.addr]
		if master == nil {
			continue
		}
		if shards[master] == nil {
			shards[master] = newShard(c.pipe, master)
		}
		next.add(span{claim.first, claim.last, shards[master]})
	}
	if slices.Equal(old.spans, next.spans) {
		return false
	}
	c.slots.Store(next)
	for _, s := range old.shards {
		if !slices.Contains(next.shards, s) {
			s.retire()
		}
	}
	c.pipe.changed()
	return true
}

// keepMap is for when no map could be read. The last one is still the best guess, and
// its shards report their own failures.
func (c *cluster) keepMap(err error) {
	if len(c.slots.Load().shards) == 0 {
		c.slots.Store(&slotMap{err: err})
		c.pipe.changed()
	}
}

// close comes after the pipe's context has ended.
func (c *cluster) close() {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	for _, s := range c.slots.Load().shards {
		s.retire()
	}
}

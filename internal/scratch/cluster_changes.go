package scratch

// This file has what operators and faults do to a Cluster. A method that changes a role or
// an owner returns once the living nodes agree on it, so none of them may be frozen.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/slot"
)

// AddNode adds a master with no slots, as redis-cli --cluster add-node does.
func (c *Cluster) AddNode(ctx context.Context) (*Redis, error) {
	node, err := c.startNode(ctx, nil)
	if err != nil {
		return nil, err
	}
	c.masters = append(c.masters, node)
	return node, c.settle(ctx)
}

// Replace kills dead and its replica if they still run, and gives its slots to a new, empty node.
func (c *Cluster) Replace(ctx context.Context, dead *Redis) (*Redis, error) {
	shard := slices.Index(c.masters, dead)
	if shard < 0 {
		return nil, fmt.Errorf("%s is not a master of this cluster", dead.Addr())
	}
	dead.Kill()
	if replica := c.replicas[dead]; replica != nil {
		replica.Kill()
		delete(c.replicas, dead)
	}
	for _, node := range c.living() {
		// Newer servers pass the news on, so a node may have forgotten already.
		err := node.admin.ClusterForget(ctx, c.ids[dead]).Err()
		if err != nil && !redis.HasErrorPrefix(err, "Unknown node") {
			return nil, err
		}
	}
	node, err := c.startNode(ctx, c.slotsOf(dead))
	if err != nil {
		return nil, err
	}
	c.masters[shard] = node
	return node, c.settle(ctx)
}

func (c *Cluster) slotsOf(master *Redis) (slots []int) {
	for n, owner := range &c.owners {
		if owner == master {
			slots = append(slots, n)
		}
	}
	return slots
}

// Failover has the master's replica take over, and returns it. If the master runs, the two
// change places, as with CLUSTER FAILOVER. If it has been killed, the other masters elect
// the replica, and the dead one stays in their lists.
func (c *Cluster) Failover(ctx context.Context, master *Redis) (*Redis, error) {
	replica := c.replicas[master]
	if replica == nil {
		return nil, fmt.Errorf("%s is not a master with a replica", master.Addr())
	}
	const forbid = "cluster-replica-no-failover"
	if err := replica.admin.ConfigSet(ctx, forbid, "no").Err(); err != nil {
		return nil, err
	}
	var retryAt time.Time
	err := poll(ctx, func() (bool, error) {
		info, err := replica.admin.Info(ctx, "replication").Result()
		promoted := strings.Contains(info, "role:master")
		if err == nil && !promoted && master.runs() && time.Now().After(retryAt) {
			retryAt = time.Now().Add(manualFailoverLasts)
			err = replica.admin.ClusterFailover(ctx).Err()
		}
		return promoted, err
	})
	if err = errors.Join(err, replica.admin.ConfigSet(ctx, forbid, "yes").Err()); err != nil {
		return nil, fmt.Errorf("promoting %s: %w", replica.Addr(), err)
	}
	for _, n := range c.slotsOf(master) {
		c.owners[n] = replica
	}
	c.masters[slices.Index(c.masters, master)] = replica
	delete(c.replicas, master)
	c.replicas[replica] = master
	return replica, c.settle(ctx)
}

// manualFailoverLasts is a little longer than Redis tries before it gives up on CLUSTER FAILOVER.
const manualFailoverLasts = 6 * time.Second

// BeginMigration starts to move key's slot to another master, and moves no key yet. The
// owner then answers ASK for a key that it lacks.
func (c *Cluster) BeginMigration(ctx context.Context, key string, to *Redis) error {
	n := slot.Of(key)
	from := c.owners[n]
	if err := to.admin.Do(ctx, "cluster", "setslot", n, "importing", c.ids[from]).Err(); err != nil {
		return err
	}
	c.targets[n] = to
	return from.admin.Do(ctx, "cluster", "setslot", n, "migrating", c.ids[to]).Err()
}

// MigrateKey moves one key of a slot that is migrating, if the key exists.
func (c *Cluster) MigrateKey(ctx context.Context, key string) error {
	to, err := c.target(key)
	if err != nil {
		return err
	}
	return c.Owner(key).admin.Do(ctx, "migrate", loopback, to.port, key, 0, startTimeout.Milliseconds(), "replace").Err()
}

// FinishMigration moves the keys that are left in key's slot, and hands the slot over.
func (c *Cluster) FinishMigration(ctx context.Context, key string) error {
	to, err := c.target(key)
	if err != nil {
		return err
	}
	n, from := slot.Of(key), c.Owner(key)
	for more := true; more; {
		keys, err := from.admin.ClusterGetKeysInSlot(ctx, n, 100).Result()
		for _, key := range keys {
			err = errors.Join(err, c.MigrateKey(ctx, key))
		}
		if err != nil {
			return err
		}
		more = len(keys) > 0
	}
	for _, node := range []*Redis{to, from} {
		if err := node.admin.Do(ctx, "cluster", "setslot", n, "node", c.ids[to]).Err(); err != nil {
			return err
		}
	}
	c.owners[n] = to
	delete(c.targets, n)
	return c.settle(ctx)
}

func (c *Cluster) target(key string) (*Redis, error) {
	if to := c.targets[slot.Of(key)]; to != nil {
		return to, nil
	}
	return nil, fmt.Errorf("the slot of %q is not migrating", key)
}

// KillBusLinks closes the connections between the nodes, as a reset on the network would.
// They make new ones within about 100 ms, and what is published before that is lost to the others.
func (c *Cluster) KillBusLinks(ctx context.Context) error {
	for _, node := range c.living() {
		err := node.admin.Do(ctx, "debug", "clusterlink", "kill", "all", "all").Err()
		if _, refused := errors.AsType[redis.Error](err); refused {
			return c.overflowBusLinks(ctx)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// overflowBusLinks is for Redis 7.0, which has no command to close a link. Every 100 ms it
// closes those with more unsent bytes than a limit, so each node is made to sleep that long
// on a message. It reconnects at once, and later messages are seldom lost.
func (c *Cluster) overflowBusLinks(ctx context.Context) error {
	const limit = "cluster-link-sendbuf-limit"
	for _, node := range c.living() {
		_, err := node.admin.Pipelined(ctx, func(p redis.Pipeliner) error {
			p.ConfigSet(ctx, limit, "1")
			p.Publish(ctx, "scratch", "overflow")
			p.Do(ctx, "debug", "sleep", 0.11)
			return nil
		})
		if err = errors.Join(err, node.admin.ConfigSet(ctx, limit, "0").Err()); err != nil {
			return err
		}
	}
	return nil
}

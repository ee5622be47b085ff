package scratch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/slot"
)

const (
	clusterShards = 3
	clusterSlots  = 16384
)

// Cluster is a Redis Cluster of three masters without replicas, in which the
// living shards go on serving when one is lost. Replace must not run
// concurrently with other methods.
type Cluster struct {
	shards  [clusterShards]*Redis
	ids     [clusterShards]string
	started []*Redis // with those that were replaced
}

// StartCluster returns once every node knows the owner of every slot.
func StartCluster(ctx context.Context) (*Cluster, error) {
	c := &Cluster{}
	for shard := range clusterShards {
		if err := c.addNode(ctx, shard); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	if err := c.settle(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func firstSlot(shard int) int { return shard * clusterSlots / clusterShards }

// addNode starts an empty node, gives it the shard's slots and introduces it to the others.
func (c *Cluster) addNode(ctx context.Context, shard int) error {
	node, err := StartRedis(ctx, "--cluster-enabled", "yes",
		"--cluster-require-full-coverage", "no", "--cluster-node-timeout", "1000")
	if err != nil {
		return err
	}
	c.started = append(c.started, node)
	c.shards[shard] = node
	if c.ids[shard], err = node.admin.Do(ctx, "cluster", "myid").Text(); err != nil {
		return err
	}
	err = errors.Join(
		node.admin.Do(ctx, "cluster", "set-config-epoch", len(c.started)).Err(),
		node.admin.ClusterAddSlotsRange(ctx, firstSlot(shard), firstSlot(shard+1)-1).Err())
	for _, other := range c.shards {
		if other != nil && other != node {
			err = errors.Join(err, node.admin.ClusterMeet(ctx, loopback, strconv.Itoa(other.port)).Err())
		}
	}
	return err
}

func (c *Cluster) settle(ctx context.Context) error {
	for _, node := range c.shards {
		err := poll(ctx, func() (bool, error) {
			info, err := node.admin.ClusterInfo(ctx).Result()
			return strings.Contains(info, "cluster_state:ok") &&
				strings.Contains(info, fmt.Sprint("cluster_slots_ok:", clusterSlots)), err
		})
		if err != nil {
			return fmt.Errorf("waiting for cluster node %s: %w", node.Addr(), err)
		}
	}
	return nil
}

// Nodes returns the masters in the order of their slots.
func (c *Cluster) Nodes() []*Redis { return slices.Clone(c.shards[:]) }

// Owner returns the master of key's slot. It asks no node, as any may be dead or frozen.
func (c *Cluster) Owner(key string) *Redis {
	shard := clusterShards - 1
	for slot.Of(key) < firstSlot(shard) {
		shard--
	}
	return c.shards[shard]
}

// Replace kills dead if it still runs, and gives its slots to a new, empty node.
func (c *Cluster) Replace(ctx context.Context, dead *Redis) (*Redis, error) {
	shard := slices.Index(c.shards[:], dead)
	if shard < 0 {
		return nil, fmt.Errorf("%s is not a node of this cluster", dead.Addr())
	}
	dead.Kill()
	for _, node := range c.shards {
		if node == dead {
			continue
		}
		// Newer servers pass the news on, so a node may have forgotten already.
		err := node.admin.ClusterForget(ctx, c.ids[shard]).Err()
		if err != nil && !redis.HasErrorPrefix(err, "Unknown node") {
			return nil, err
		}
	}
	if err := c.addNode(ctx, shard); err != nil {
		return nil, err
	}
	return c.shards[shard], c.settle(ctx)
}

// Close kills the nodes and removes their data.
func (c *Cluster) Close() error {
	var err error
	for _, node := range c.started {
		err = errors.Join(err, node.Close())
	}
	return err
}

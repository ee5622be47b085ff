package scratch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/slot"
)

const clusterShards = 3

// ClusterConfig sets up a Cluster.
type ClusterConfig struct {
	// Replicas gives each master a replica, which takes over only when it is told to.
	Replicas bool
	// Certificate makes the nodes speak only TLS. They announce IP addresses, whatever it is for.
	Certificate *Certificate
}

// Cluster is a Redis Cluster that begins with three masters, in which the living
// shards go on serving when one is lost. A method that changes it must not run
// concurrently with other methods.
type Cluster struct {
	config   ClusterConfig
	masters  []*Redis
	replicas map[*Redis]*Redis // by their masters
	owners   [slot.Count]*Redis
	targets  map[int]*Redis // of the slots that are migrating
	ids      map[*Redis]string
	started  []*Redis // with those that have left
}

// StartCluster starts a Cluster without replicas.
func StartCluster(ctx context.Context) (*Cluster, error) {
	return StartClusterWith(ctx, ClusterConfig{})
}

// StartClusterWith returns once every node knows the owner of every slot.
func StartClusterWith(ctx context.Context, config ClusterConfig) (*Cluster, error) {
	c := &Cluster{config: config, replicas: map[*Redis]*Redis{}, targets: map[int]*Redis{}, ids: map[*Redis]string{}}
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) error {
	for shard := range clusterShards {
		var slots []int
		for n := shard * slot.Count / clusterShards; n < (shard+1)*slot.Count/clusterShards; n++ {
			slots = append(slots, n)
		}
		master, err := c.startNode(ctx, slots)
		if err != nil {
			return err
		}
		c.masters = append(c.masters, master)
		if c.config.Replicas {
			replica, err := c.startNode(ctx, nil)
			if err != nil {
				return err
			}
			c.replicas[master] = replica
		}
	}
	for master, replica := range c.replicas {
		if err := c.replicate(ctx, master, replica); err != nil {
			return err
		}
	}
	return c.settle(ctx)
}

// startNode starts an empty node, gives it the slots and introduces it to the others.
func (c *Cluster) startNode(ctx context.Context, slots []int) (*Redis, error) {
	args := []string{
		"--cluster-enabled", "yes", "--cluster-require-full-coverage", "no", "--cluster-node-timeout", "1000",
		"--repl-diskless-sync-delay", "0", "--cluster-replica-validity-factor", "0",
		// Roles change only on demand, and not because the machine is busy or a master has no slots.
		"--cluster-replica-no-failover", "yes", "--cluster-allow-replica-migration", "no",
	}
	if c.config.Certificate != nil {
		args = append(args, "--tls-cluster", "yes")
	}
	if guardsDebug() {
		args = append(args, "--enable-debug-command", "local")
	}
	node, err := startRedis(ctx, c.config.Certificate, args)
	if err != nil {
		return nil, err
	}
	c.started = append(c.started, node)
	if c.ids[node], err = node.admin.Do(ctx, "cluster", "myid").Text(); err != nil {
		return nil, err
	}
	// Epochs are far apart, so that none collides with one that a failover or a migration has raised.
	err = node.admin.Do(ctx, "cluster", "set-config-epoch", 100*len(c.started)).Err()
	if len(slots) > 0 {
		err = errors.Join(err, node.admin.ClusterAddSlots(ctx, slots...).Err())
	}
	for _, n := range slots {
		c.owners[n] = node
	}
	for _, other := range c.living() {
		err = errors.Join(err, node.admin.ClusterMeet(ctx, loopback, strconv.Itoa(other.port)).Err())
	}
	return node, err
}

func (c *Cluster) replicate(ctx context.Context, master, replica *Redis) error {
	return poll(ctx, func() (bool, error) {
		err := replica.admin.ClusterReplicate(ctx, c.ids[master]).Err()
		if redis.HasErrorPrefix(err, "Unknown node") {
			return false, nil // the two have yet to meet
		}
		return true, err
	})
}

// living returns the masters and replicas that run.
func (c *Cluster) living() []*Redis {
	return slices.DeleteFunc(slices.AppendSeq(c.Nodes(), maps.Values(c.replicas)), func(r *Redis) bool { return !r.runs() })
}

// settle waits until the living nodes agree on each other's roles and on the owner of
// every slot, and each replica has caught up.
func (c *Cluster) settle(ctx context.Context) error {
	for _, node := range c.living() {
		if err := poll(ctx, func() (bool, error) { return c.agrees(ctx, node) }); err != nil {
			return fmt.Errorf("waiting for cluster node %s: %w", node.Addr(), err)
		}
	}
	for master, replica := range c.replicas {
		if master.runs() && replica.runs() {
			if err := awaitReplica(ctx, master, replica); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Cluster) agrees(ctx context.Context, node *Redis) (bool, error) {
	info, nodes, slots := node.admin.ClusterInfo(ctx), node.admin.ClusterNodes(ctx), node.admin.ClusterSlots(ctx) //nolint:staticcheck // CLUSTER SHARDS can leave out the slots of a failed master.
	if err := errors.Join(info.Err(), nodes.Err(), slots.Err()); err != nil {
		if redis.IsLoadingError(err) {
			return false, nil // a replica in its first sync
		}
		return false, err
	}
	follows := make(map[string]string) // the id of each node's master, or "-"
	for line := range strings.Lines(nodes.Val()) {
		if fields := strings.Fields(line); len(fields) > 3 && !suspected(fields[2]) {
			follows[fields[0]] = fields[3]
		}
	}
	for _, master := range c.masters {
		replica := c.replicas[master]
		if master.runs() && follows[c.ids[master]] != "-" || replica != nil && replica.runs() && follows[c.ids[replica]] != c.ids[master] {
			return false, nil
		}
	}
	agreed := 0
	for _, s := range slots.Val() {
		for _, owner := range c.owners[s.Start : s.End+1] {
			if c.ids[owner] == s.Nodes[0].ID {
				agreed++
			}
		}
	}
	return agreed == slot.Count && strings.Contains(info.Val(), "cluster_state:ok"), nil
}

// suspected reports whether a node's flags have "fail" or "fail?".
func suspected(flags string) bool { return strings.Contains(flags, ",fail") }

// Nodes returns the masters: the first three in the order of their slots, and then those
// that were added. A node that takes over from another has its place.
func (c *Cluster) Nodes() []*Redis { return slices.Clone(c.masters) }

// Owner returns the master of key's slot. It asks no node, as any may be dead or frozen.
func (c *Cluster) Owner(key string) *Redis { return c.owners[slot.Of(key)] }

// Replica returns the master's replica, or nil.
func (c *Cluster) Replica(master *Redis) *Redis { return c.replicas[master] }

// Close kills the nodes and removes their data.
func (c *Cluster) Close() error {
	var err error
	for _, node := range c.started {
		err = errors.Join(err, node.Close())
	}
	return err
}

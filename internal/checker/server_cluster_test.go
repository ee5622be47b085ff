package checker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

// A clusterServer is a real Redis Cluster. A freeze or a restart is of one shard.
type clusterServer struct {
	t      *testing.T
	group  *testserver.ClusterGroup
	shards []*realServer // the first has the journal
	random *rand.Rand
	victim *realServer // of the fault that has begun
}

func startClusterServer(t *testing.T, seed uint64) *clusterServer {
	s := &clusterServer{t: t, group: testserver.Cluster(t), random: rand.New(rand.NewPCG(seed, 3))}
	for _, node := range s.group.Nodes() {
		at := len(s.shards)
		if node == s.group.Owner(journalKey) {
			at = 0
		}
		s.shards = slices.Insert(s.shards, at, newRealServer(t, node))
	}
	return s
}

// connect gives the client a dialer, since the nodes announce their own addresses.
func (s *clusterServer) connect(cfg levee.StoreConfig) (links, *levee.Store, error) {
	var all links
	var addrs []string
	for _, shard := range s.shards {
		all, addrs = append(all, shard.newProxy()), append(addrs, shard.Addr())
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: addrs,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			i := slices.Index(addrs, addr)
			if i < 0 {
				return nil, fmt.Errorf("%s is not a node of the Cluster", addr)
			}
			return new(net.Dialer).DialContext(ctx, network, all[i].Addr())
		},
		// These are the settings of OpenStore.
		DialerRetries: 1, ContextTimeoutEnabled: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	s.t.Cleanup(func() { _ = client.Close() })
	store, err := levee.NewStore(client, cfg)
	return all, store, err
}

func (s *clusterServer) masters() (clients []*redis.Client) {
	for _, shard := range s.shards {
		clients = append(clients, shard.Client())
	}
	return clients
}

// aim picks the shard of the next fault, which is the journal's half of the time.
func (s *clusterServer) aim() *realServer {
	if s.victim == nil {
		s.victim = s.shards[s.random.IntN(2)*(1+s.random.IntN(len(s.shards)-1))]
	}
	return s.victim
}

func (s *clusterServer) Freeze() error { return s.aim().Freeze() }

func (s *clusterServer) Thaw() error {
	defer func() { s.victim = nil }()
	return s.victim.Thaw()
}

func (s *clusterServer) save() error { return s.aim().save() }

// restart keeps the node's place in the Cluster, which is in a file of its own.
func (s *clusterServer) restart() error {
	defer func() { s.victim = nil }()
	return errors.Join(s.aim().restart(), s.awaitHealth())
}

// breakBus has every node drop its links to the others, again and again for so long.
// A node drops a link whose buffer is over the limit. Unlike DEBUG CLUSTERLINK KILL,
// that works on Redis 7.0 too.
// Redis 7.0 loses few messages to it, and Redis 8 and Valkey most.
func (s *clusterServer) breakBus(lasts time.Duration) (err error) {
	limit := func(bytes string) {
		for _, master := range s.masters() {
			err = errors.Join(err, master.ConfigSet(context.Background(), "cluster-link-sendbuf-limit", bytes).Err())
		}
	}
	limit("1")
	time.Sleep(lasts)
	limit("0")
	return errors.Join(err, s.awaitHealth())
}

// awaitHealth waits until every node serves its slots and has a link to each of the others.
func (s *clusterServer) awaitHealth() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for _, master := range s.masters() {
		for {
			info, nodes := master.ClusterInfo(ctx).Val(), master.ClusterNodes(ctx).Val()
			if strings.Contains(info, "cluster_state:ok") && !strings.Contains(nodes, "disconnected") {
				break
			}
			if !sleep(ctx, 20*ms) {
				return fmt.Errorf("the Cluster has not recovered:\n%s", nodes)
			}
		}
	}
	return nil
}

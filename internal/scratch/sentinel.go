package scratch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// SentinelName is the name under which a Sentinel knows its master.
const SentinelName = "levee"

// Sentinel is a master, its replica and one sentinel.
type Sentinel struct {
	cert     *Certificate // nil without TLS
	servers  []*Redis     // the first master, then the first replica
	sentinel *Redis
	client   *redis.SentinelClient
}

// StartSentinel returns once the group is able to fail over.
func StartSentinel(ctx context.Context) (*Sentinel, error) { return StartSentinelTLS(ctx, nil) }

// StartSentinelTLS is StartSentinel for a group that speaks only TLS. The sentinel gives
// the master's IP address, whatever the certificate is for.
func StartSentinelTLS(ctx context.Context, cert *Certificate) (*Sentinel, error) {
	s := &Sentinel{cert: cert}
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Sentinel) start(ctx context.Context) error {
	master, err := s.addServer(ctx)
	if err != nil {
		return err
	}
	replica, err := s.addServer(ctx, "--replicaof", loopback, strconv.Itoa(master.port))
	if err != nil {
		return err
	}
	// A sentinel looks for replicas when it starts and then only every ten seconds.
	if err := awaitReplica(ctx, master, replica); err != nil {
		return err
	}
	if s.sentinel, err = startSentinelOf(ctx, master); err != nil {
		return err
	}
	s.client = redis.NewSentinelClient(&redis.Options{Addr: s.sentinel.Addr(), TLSConfig: s.cert.clientConfig()})
	return poll(ctx, func() (bool, error) {
		replicas, err := s.client.Replicas(ctx, SentinelName).Result()
		return len(replicas) == 1 && replicas[0]["flags"] == "slave" && replicas[0]["master-link-status"] == "ok", err
	})
}

func (s *Sentinel) addServer(ctx context.Context, args ...string) (*Redis, error) {
	r, err := startRedis(ctx, s.cert, append(args, "--repl-diskless-sync-delay", "0"))
	if err == nil {
		s.servers = append(s.servers, r)
	}
	return r, err
}

func startSentinelOf(ctx context.Context, master *Redis) (*Redis, error) {
	r, err := newRedis()
	if err != nil {
		return nil, err
	}
	file := filepath.Join(r.dir, "sentinel.conf")
	config := fmt.Sprintf(`sentinel monitor %[1]s %[2]s %[3]d 1
sentinel down-after-milliseconds %[1]s 500
sentinel failover-timeout %[1]s 3000
`, SentinelName, loopback, master.port)
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		return nil, errors.Join(err, os.RemoveAll(r.dir))
	}
	r.cert, r.ready = master.cert, printed("+monitor")
	r.args = func(port string) []string { return append([]string{file, "--sentinel"}, r.cert.listenArgs(port)...) }
	return r.start(ctx, "")
}

// Addrs returns the addresses of the sentinels.
func (s *Sentinel) Addrs() []string { return []string{s.sentinel.Addr()} }

// Roles returns the servers as the sentinel now sees them.
func (s *Sentinel) Roles(ctx context.Context) (master, replica *Redis, err error) {
	hostPort, err := s.client.GetMasterAddrByName(ctx, SentinelName).Result()
	if err != nil {
		return nil, nil, err
	}
	if net.JoinHostPort(hostPort[0], hostPort[1]) == s.servers[0].Addr() {
		return s.servers[0], s.servers[1], nil
	}
	return s.servers[1], s.servers[0], nil
}

// Failover promotes the replica and waits until the sentinel has switched to it.
func (s *Sentinel) Failover(ctx context.Context) error {
	_, replica, err := s.Roles(ctx)
	if err != nil {
		return err
	}
	var refusal error
	err = poll(ctx, func() (bool, error) {
		master, err := s.client.Master(ctx, SentinelName).Result()
		switched := master["port"] == strconv.Itoa(replica.port)
		if err == nil && !switched && !strings.Contains(master["flags"], "failover_in_progress") {
			// Refused for some seconds after an earlier failover, until the
			// old master has become a replica.
			refusal = s.client.Failover(ctx, SentinelName).Err()
		}
		return switched, err
	})
	if err != nil {
		return errors.Join(err, refusal)
	}
	return nil
}

// Close kills the servers and removes their data.
func (s *Sentinel) Close() error {
	var err error
	if s.sentinel != nil {
		err = errors.Join(s.client.Close(), s.sentinel.Close())
	}
	for _, r := range s.servers {
		err = errors.Join(err, r.Close())
	}
	return err
}

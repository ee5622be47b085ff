package levee

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/link"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/redisurl"
	"github.com/levee/levee/internal/status"
	"github.com/levee/levee/internal/wire"
)

// StoreConfig sets up a [Store].
type StoreConfig struct {
	// Prefix begins every key and channel. The default is "levee".
	Prefix string
	// Timeout is how long Redis may leave a call without a reply before it counts as
	// down, whatever the client's own settings. The default is 250 ms.
	Timeout time.Duration
	// LeaseTTL is how long a process that dies during a load blocks its key.
	// The default is 3 s.
	LeaseTTL time.Duration
	// MaxTags is how many distinct invalidated tags are remembered. An entry with tags is
	// reloaded early once that many have been invalidated since its load. The default is
	// 100,000, and the lowest among the processes that invalidate tags holds.
	//
	// Keep it above the distinct tags invalidated in a second, times the longest TTL and stale
	// window. The default lasts over eight minutes at 200 a second.
	MaxTags int
	// Logger is slog.Default() by default.
	Logger *slog.Logger
}

// A Store is one Redis deployment, shared by the caches of a process.
type Store struct {
	cfg   StoreConfig
	names wire.Names
	pipe  *pipe.Pipe
	link  *link.Link
	roll  *status.Roll

	client redis.UniversalClient // nil if it is the caller's
	closed atomic.Bool
	close  func() error
}

// flushOnClose is how long Close tries to send what is deferred.
const flushOnClose = time.Second

// OpenStore returns a Store with a client of its own. It does not fail because
// Redis is down. The URL is one of
//
//	redis://user:password@host:6379/0
//	unix://user:password@/run/redis.sock?db=0
//	redis+sentinel://user:password@host1:26379,host2:26379/mastername/0
//	redis+cluster://user:password@host1:6379,host2:6379
//
// with rediss in place of redis for TLS. The user and password are always those
// of the data servers; for the sentinels add ?sentinel_username= and
// sentinel_password=. With rediss, these parameters set up TLS:
//
//	tls_ca_file      PEM file of the authorities to trust, in place of the system's
//	tls_cert_file    PEM file of a client certificate, read again for each connection
//	tls_key_file     PEM file of its key, unless that is in tls_cert_file
//	tls_server_name  the name that every server's certificate must have
//
// Without tls_server_name, a certificate must be for the host that was dialled. If
// a Cluster or a sentinel gives a server's IP address, a host name of the URL will
// do as well; on a Cluster, tls_verify_node_host=true forbids that. Other parameters
// are those of go-redis. Percent-encode special characters in a password.
func OpenStore(url string, cfg StoreConfig) (*Store, error) {
	client, err := redisurl.Client(url)
	if err != nil {
		return nil, fmt.Errorf("levee: Redis URL: %w", err)
	}
	s, err := NewStore(client, cfg)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	s.client = client
	s.pipe.AllowDirectReads()
	return s, nil
}

// NewStore returns a Store over a *redis.Client or a *redis.ClusterClient, either of
// which may be a failover client. The client stays the caller's, to close after the
// Store. NewStore does not fail because Redis is down. It refuses a client that
// reads from replicas or has a client-side cache. Do not pass it a failover client with
// ReplicaOnly either: it cannot see that option, and Redis will stay unavailable.
//
// Choose a database with the client's DB option. The Store cannot see one that an
// OnConnect or a NewClient of your own selects, and would listen for the writes of another.
func NewStore(client redis.UniversalClient, cfg StoreConfig) (*Store, error) {
	p := &problems{config: "StoreConfig"}
	required(p, "Timeout", &cfg.Timeout, 250*time.Millisecond)
	required(p, "LeaseTTL", &cfg.LeaseTTL, 3*time.Second)
	required(p, "MaxTags", &cfg.MaxTags, defaultMaxTags)
	unitGiven(p, "Timeout", cfg.Timeout)
	unitGiven(p, "LeaseTTL", cfg.LeaseTTL)
	if cfg.Timeout > time.Hour {
		p.add("Timeout", "is %v; it must be at most 1h", cfg.Timeout)
	}
	if cfg.LeaseTTL > time.Hour {
		p.add("LeaseTTL", "is %v; it must be at most 1h", cfg.LeaseTTL)
	}
	if strings.ContainsAny(cfg.Prefix, "{}") {
		p.add("Prefix", "has a brace, which would decide the Cluster slot of every key")
	}
	if err := p.err(); err != nil {
		return nil, err
	}
	cfg.Prefix = cmp.Or(cfg.Prefix, "levee")
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())

	pipe, err := pipe.New(client, cfg.Timeout)
	if err != nil {
		return nil, fmt.Errorf("levee: %w", err)
	}
	s := &Store{cfg: cfg, pipe: pipe, names: wire.NewNames(cfg.Prefix, pipe.DB())}
	if pipe.IsCluster() && pipe.DB() != 0 { // format 1 takes a failover cluster client's database for 0
		s.names.FormerChannel = wire.NewNames(cfg.Prefix, 0).Channel
	}
	s.link = link.New(pipe, s.names, cfg.MaxTags, cfg.Logger)
	s.roll = status.NewRoll(pipe, s.names, s.link.Deferred)
	s.link.OnRollCall(s.roll.Called)
	s.close = sync.OnceValue(s.shutDown)
	return s, nil
}

// Flush waits until no write is deferred.
func (s *Store) Flush(ctx context.Context) error {
	return linkError("waiting for deferred writes", s.link.Flush(ctx))
}

func linkError(doing string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, link.ErrClosed):
		return ErrClosed
	}
	return fmt.Errorf("levee: %s: %w", doing, err)
}

// Close tries briefly to send the deferred writes, and returns an error that wraps
// [ErrDeferred] if some are left. It waits for loaded values that are on their way to
// Redis. Close the Store's caches and origins first.
func (s *Store) Close() error { return s.close() }

func (s *Store) shutDown() (err error) {
	s.closed.Store(true)
	if s.link.Deferred() > 0 {
		s.link.ShortenBacklog()
		ctx, cancel := context.WithTimeout(context.Background(), flushOnClose)
		defer cancel()
		_ = s.link.Flush(ctx) // what matters is what is left
	}
	s.roll.Close()
	s.link.Close()
	s.pipe.Close()
	if left := s.link.Deferred(); left > 0 {
		err = fmt.Errorf("%w, and now lost: %d not sent to Redis before the store closed", ErrDeferred, left)
	}
	if s.client != nil {
		err = errors.Join(err, s.client.Close())
	}
	return err
}

// StoreStats is a reading of a [Store].
type StoreStats struct {
	// Linked is whether this process would now hear of another's write.
	Linked bool
	// Shards is the number of Redis masters, and ShardsDown of those whose breaker is open.
	Shards, ShardsDown int
	// PendingWrites is the number of deferred writes that wait for Redis now.
	PendingWrites int

	// Outages counts the times that a shard has gone down.
	Outages uint64
	// Relinks counts the times that the link has come back after a break.
	Relinks uint64
}

// Stats reads the Store's state and counters.
func (s *Store) Stats() StoreStats {
	shards, _ := s.pipe.Shards()
	stats := StoreStats{
		Linked:        s.link.Linked(),
		Shards:        len(shards),
		PendingWrites: s.link.Deferred(),
		Outages:       s.pipe.Trips(),
		Relinks:       max(s.link.Epoch(), 1) - 1,
	}
	for _, shard := range shards {
		if !shard.Up() {
			stats.ShardsDown++
		}
	}
	if len(shards) > 0 && s.pipe.Unowned() != nil { // slots that no master has count as one shard
		stats.Shards++
		stats.ShardsDown++
	}
	return stats
}

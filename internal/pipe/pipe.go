// Package pipe carries commands to Redis. It gathers concurrent calls into
// pipelines, gives up on a silent server in time whatever the client's settings,
// never sends a script twice, and fails calls at once while their shard is down.
package pipe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Pipe is the way to one Redis deployment. Its shards start out down.
type Pipe struct {
	timeout time.Duration
	ctx     context.Context
	stop    context.CancelFunc
	changes chan struct{}
	trips   atomic.Uint64
	direct  bool // see AllowDirectReads

	db int

	single  *Shard   // unless it is a Cluster
	cluster *cluster // if it is

	client redis.UniversalClient

	holdsMu sync.Mutex
	holds   sync.WaitGroup
	closing bool
}

// New returns a pipe over client, or says why the client cannot be used.
func New(client redis.UniversalClient, timeout time.Duration) (*Pipe, error) {
	if err := check(client); err != nil {
		return nil, err
	}
	db, err := databaseOf(client)
	if err != nil {
		return nil, err
	}
	p := &Pipe{client: client, timeout: timeout, db: db, changes: make(chan struct{}, 1)}
	p.ctx, p.stop = context.WithCancel(context.Background())
	switch client := client.(type) {
	case *redis.Client:
		p.single = newShard(p, client)
	case *redis.ClusterClient:
		p.cluster = newCluster(p, client)
		go p.cluster.follow()
	}
	return p, nil
}

func check(client redis.UniversalClient) error {
	const risk = "which can hand back a value that has been invalidated"
	var cached bool
	switch c := client.(type) {
	case *redis.Client:
		if c == nil {
			return errors.New("the client is nil")
		}
		cached = c.Options().ClientSideCache != nil || c.Options().ClientSideCacheConfig != nil
	case *redis.ClusterClient:
		if c == nil {
			return errors.New("the client is nil")
		}
		if o := c.Options(); o.ReadOnly || o.RouteByLatency || o.RouteRandomly {
			return errors.New("the client reads from replicas (ReadOnly, RouteByLatency or RouteRandomly), " + risk)
		}
		cached = c.Options().ClientSideCacheConfig != nil
	default:
		return fmt.Errorf("the client is %T, not a *redis.Client or a *redis.ClusterClient", client)
	}
	if cached {
		return errors.New("the client has a client-side cache, " + risk)
	}
	return nil
}

// Timeout is how long Redis may stay silent while a call is on the wire.
func (p *Pipe) Timeout() time.Duration { return p.timeout }

// Client returns the client that the pipe is over, for reads that keep no promise.
func (p *Pipe) Client() redis.UniversalClient { return p.client }

// IsCluster reports whether the deployment is a Redis Cluster.
func (p *Pipe) IsCluster() bool { return p.cluster != nil }

// DB is the number of the Redis database.
func (p *Pipe) DB() int { return p.db }

// Trips counts the times that a shard has gone down.
func (p *Pipe) Trips() uint64 { return p.trips.Load() }

// Changes receives after a shard has gone down, appeared or left, and after a slot has moved.
func (p *Pipe) Changes() <-chan struct{} { return p.changes }

func (p *Pipe) changed() {
	select {
	case p.changes <- struct{}{}:
	default:
	}
}

// Send queues calls and returns at once. Those for one shard share a pipeline,
// as far as they fit.
func (p *Pipe) Send(calls ...*Call) {
	if len(calls) == 0 {
		return
	}
	if s := p.Shard(calls[0].key); s != nil && (p.single != nil || len(calls) == 1) {
		s.enqueue(calls)
		return
	}
	byShard := make(map[*Shard][]*Call)
	for _, c := range calls {
		if s := p.Shard(c.key); s != nil {
			byShard[s] = append(byShard[s], c)
		} else {
			c.fail(ErrDown)
		}
	}
	for s, calls := range byShard {
		s.enqueue(calls)
	}
}

// AllowDirectReads comes before the first SendRead, and only for a client that runs none
// of the user's code. A hook or a provider of credentials could keep a caller past its deadline.
func (p *Pipe) AllowDirectReads() { p.direct = true }

// SendRead is Send for one plain read, whose caller will wait for it until ctx ends.
// If Redis is idle and near, the caller's own goroutine makes the read; see direct.go.
func (p *Pipe) SendRead(ctx context.Context, c *Call) {
	switch s := p.Shard(c.key); {
	case s == nil:
		c.fail(ErrDown)
	case !p.direct || !s.readDirectly(ctx, c):
		s.enqueue([]*Call{c})
	}
}

// Do sends one call and returns it.
func (p *Pipe) Do(c *Call) *Call {
	p.Send(c)
	return c
}

// DoAlone is Do with a pipeline for this call alone, so that it waits behind no other.
func (p *Pipe) DoAlone(c *Call) *Call {
	if s := p.Shard(c.key); s != nil && s.Up() {
		s.Probe(c)
	} else {
		c.fail(ErrDown)
	}
	return c
}

// Up reports whether the shard that owns key takes calls.
func (p *Pipe) Up(key string) bool {
	s := p.Shard(key)
	return s != nil && s.Up()
}

// AllUp reports whether every key has a shard that takes calls.
func (p *Pipe) AllUp() bool {
	shards, _ := p.Shards()
	return len(shards) > 0 && p.Unowned() == nil && !slices.ContainsFunc(shards, func(s *Shard) bool { return !s.Up() })
}

// Shard returns the shard that owns key, or nil if none is known to.
func (p *Pipe) Shard(key string) *Shard {
	if p.single != nil {
		return p.single
	}
	return p.cluster.slots.Load().owner(key)
}

// Shards returns every master that owns slots, dead or alive, or why none is known.
func (p *Pipe) Shards() ([]*Shard, error) {
	if p.single != nil {
		return []*Shard{p.single}, nil
	}
	m := p.cluster.slots.Load()
	return slices.Clone(m.shards), m.err
}

// Unowned returns an error if some slots of a Cluster belong to none of Shards.
// Calls for their keys fail with ErrDown.
func (p *Pipe) Unowned() error {
	if p.single != nil {
		return nil
	}
	return p.cluster.slots.Load().unowned()
}

// Hold keeps Close waiting until Release, for the sake of calls that are about to be sent.
// It refuses once Close has begun, or holds that overlap could keep Close waiting for ever.
func (p *Pipe) Hold() (held bool) {
	p.holdsMu.Lock()
	defer p.holdsMu.Unlock()
	if !p.closing {
		p.holds.Add(1)
	}
	return !p.closing
}

// Release ends a Hold that was not refused.
func (p *Pipe) Release() { p.holds.Done() }

// Close waits for the holds taken before it, and then fails each later call. It leaves
// the client open.
func (p *Pipe) Close() {
	p.holdsMu.Lock()
	p.closing = true
	p.holdsMu.Unlock()
	p.holds.Wait()

	p.stop()
	if p.single != nil {
		p.single.retire()
	} else {
		p.cluster.close()
	}
}

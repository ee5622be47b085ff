// Package pipe carries commands to Redis. It gathers concurrent calls into
// pipelines, gives up on a silent server in time whatever the client's settings,
// never sends a script twice, and fails calls at once while their shard is down.
package pipe

import (
	"context"
	"errors"
	"fmt"
	"maps"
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

	single  *Shard               // unless it is a Cluster
	cluster *redis.ClusterClient // if it is

	mu      sync.RWMutex
	masters map[*redis.Client]*Shard
	mapErr  error // why the Cluster's map could not be read

	holdsMu sync.Mutex
	holds   sync.WaitGroup
	closing bool
}

// New returns a pipe over client, or says why the client cannot be used.
func New(client redis.UniversalClient, timeout time.Duration) (*Pipe, error) {
	if err := check(client); err != nil {
		return nil, err
	}
	p := &Pipe{timeout: timeout, changes: make(chan struct{}, 1)}
	p.ctx, p.stop = context.WithCancel(context.Background())
	switch client := client.(type) {
	case *redis.Client:
		p.single = newShard(p, client)
	case *redis.ClusterClient:
		p.cluster = client
		go p.followCluster()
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

// IsCluster reports whether the deployment is a Redis Cluster.
func (p *Pipe) IsCluster() bool { return p.cluster != nil }

// DB is the number of the Redis database.
func (p *Pipe) DB() int {
	if p.single == nil {
		return 0
	}
	return p.single.strict.Options().DB
}

// Trips counts the times that a shard has gone down.
func (p *Pipe) Trips() uint64 { return p.trips.Load() }

// Changes receives after a shard has gone down, appeared or left.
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

// AllUp reports whether every shard takes calls.
func (p *Pipe) AllUp() bool {
	shards, _ := p.Shards()
	return len(shards) > 0 && !slices.ContainsFunc(shards, func(s *Shard) bool { return !s.Up() })
}

// Shard returns the shard that owns key, or nil if that is not known.
func (p *Pipe) Shard(key string) *Shard {
	if p.single != nil {
		return p.single
	}
	p.mu.RLock()
	masters := p.masters
	p.mu.RUnlock()
	if len(masters) == 0 {
		return nil // MasterForKey would go to the network for its first map
	}
	master, _ := p.cluster.MasterForKey(p.ctx, key) // an error leaves no master, and so no shard
	return masters[master]
}

// Shards returns every shard, or why none is known.
func (p *Pipe) Shards() ([]*Shard, error) {
	if p.single != nil {
		return []*Shard{p.single}, nil
	}
	p.mu.RLock()
	defer p.mu.RUnlock()
	if len(p.masters) == 0 {
		return nil, p.mapErr
	}
	return slices.Collect(maps.Values(p.masters)), nil
}

// followCluster keeps one shard for each master. It has a goroutine to itself
// because reading the map waits on the client's own timeouts.
func (p *Pipe) followCluster() {
	for {
		var mu sync.Mutex
		var masters []*redis.Client
		err := p.cluster.ForEachMaster(p.ctx, func(_ context.Context, master *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			masters = append(masters, master)
			return nil
		})
		p.setMasters(masters, err)
		select {
		case <-time.After(time.Second):
		case <-p.ctx.Done():
			return
		}
	}
}

func (p *Pipe) setMasters(masters []*redis.Client, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mapErr = err; err != nil || p.ctx.Err() != nil {
		p.changed()
		return
	}
	next := make(map[*redis.Client]*Shard, len(masters))
	for _, master := range masters {
		if next[master] = p.masters[master]; next[master] == nil {
			next[master] = newShard(p, master)
			defer p.changed()
		}
	}
	for master, s := range p.masters {
		if next[master] == nil {
			s.retire()
		}
	}
	p.masters = next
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
	shards, _ := p.Shards()
	for _, s := range shards {
		s.retire()
	}
}

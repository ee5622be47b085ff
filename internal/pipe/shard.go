package pipe

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
)

const (
	senders  = 2 // pipelines on the wire at once; more would only make each smaller
	maxWaits = 4 // timeouts that a pipeline may wait; a Redis that is only slow still spares the origin
)

var (
	// ErrDown is the result of a call that was not sent, since its shard is down.
	ErrDown = errors.New("redis is unavailable")

	errBacklog = errors.New("too many calls are waiting for redis")
)

// A Shard is one Redis master, with its queue of calls and its breaker.
//
// The breaker opens at the first failure and no call tests it: only Restore
// closes it, once the link has repaired what the failure may have cost.
type Shard struct {
	pipe   *Pipe
	client *redis.Client
	up     atomic.Bool
	anchor atomic.Pointer[clock.Anchor] // the last reading of its clock

	mu      sync.Mutex
	work    sync.Cond
	queue   queue
	cause   error // why it is down
	retired bool
}

func newShard(p *Pipe, client *redis.Client) *Shard {
	// The clone shares the client's pools. Its socket deadlines are ours, so
	// that a connection to a frozen server is given up along with its calls.
	s := &Shard{pipe: p, client: client.WithTimeout(p.timeout), queue: queue{callsEach: maxBatchCalls}}
	s.work.L = &s.mu
	for range senders {
		go s.serve()
	}
	return s
}

// Addr names the shard in logs.
func (s *Shard) Addr() string { return s.client.Options().Addr }

// Up reports whether the shard takes calls.
func (s *Shard) Up() bool { return s.up.Load() }

// Cause returns the failure that took the shard down.
func (s *Shard) Cause() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cause
}

// Restore lets the shard take calls again.
func (s *Shard) Restore() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cause = nil
	s.up.Store(!s.retired)
}

// Trip takes the shard down, and fails the calls that wait for it.
func (s *Shard) Trip(cause error) {
	s.mu.Lock()
	wasUp := s.up.Swap(false)
	waiting := s.queue.batches
	s.queue.batches, s.cause = nil, cause
	s.mu.Unlock()
	for _, b := range waiting {
		b.finish(cause)
	}
	if wasUp {
		s.pipe.trips.Add(1)
		s.pipe.changed()
	}
}

// Subscribe opens a subscription on the shard.
func (s *Shard) Subscribe(ctx context.Context, channels ...string) *redis.PubSub {
	return s.client.Subscribe(ctx, channels...)
}

// Probe sends calls in a pipeline of their own, even if the shard is down.
func (s *Shard) Probe(calls ...*Call) {
	b := newBatch()
	for _, c := range calls {
		b.add(c)
	}
	go func() {
		w := s.newSender(func() {})
		defer w.cancel()
		w.send(b)
	}()
}

func (s *Shard) retire() {
	s.mu.Lock()
	s.retired = true
	s.up.Store(false)
	s.work.Broadcast()
	s.mu.Unlock()
	s.Trip(ErrDown)
}

func (s *Shard) enqueue(calls []*Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.queue.batches)
	for _, c := range calls {
		if !s.Up() {
			c.err = ErrDown
		} else if !s.queue.add(c) {
			c.err = errBacklog
		}
	}
	for range min(len(s.queue.batches)-before, senders) {
		s.work.Signal()
	}
}

// serve sends batches until the shard is retired. Calls gather in the queue
// while the senders are busy, so batches grow with load and a lone call never waits.
func (s *Shard) serve() {
	w := s.newSender(func() { go s.serve() })
	defer w.cancel()
	for b := s.next(); b != nil; b = s.next() {
		if clock.Now().Sub(b.made) > maxWaits*s.pipe.timeout {
			b.finish(errBacklog)
		} else if !w.send(b) {
			return
		}
	}
}

// next waits for a batch, and returns nil once the shard is retired.
func (s *Shard) next() *batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queue.batches) == 0 && !s.retired {
		s.work.Wait()
	}
	if s.retired {
		return nil
	}
	return s.queue.next()
}

func (s *Shard) fit(b *batch, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue.fit(len(b.calls), took, s.pipe.timeout)
}

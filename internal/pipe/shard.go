package pipe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
)

const (
	senders       = 2       // pipelines on the wire at once; more would only make each smaller
	maxBatchCalls = 512     // calls in one pipeline
	maxBatchBytes = 1 << 20 // a pipeline this large takes no more calls
	maxBatches    = 1024    // pipelines waiting
	maxWaits      = 4       // timeouts that one may wait; a Redis that is only slow still spares the origin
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

	mu         sync.Mutex
	work       sync.Cond
	queue      []*batch
	cause      error // why it is down
	retired    bool
	lastJumped bool
}

// A batch is the calls that share a pipeline, and so a timeout.
type batch struct {
	calls  []*Call
	bytes  int
	anchor clock.Anchor
	made   clock.Instant
	jumped bool // ahead of a backlog

	end  sync.Once
	err  error
	done chan struct{}
}

func newBatch() *batch { return &batch{made: clock.Now(), done: make(chan struct{})} }

func (b *batch) hasRoom() bool { return len(b.calls) < maxBatchCalls && b.bytes < maxBatchBytes }

func (b *batch) add(c *Call) {
	c.batch = b
	b.calls = append(b.calls, c)
	b.bytes += c.size()
}

func (b *batch) finish(err error) {
	b.end.Do(func() {
		b.err = err
		close(b.done)
	})
}

func newShard(p *Pipe, client *redis.Client) *Shard {
	// The clone shares the client's pools. Its socket deadlines are ours, so
	// that a connection to a frozen server is given up along with its calls.
	s := &Shard{pipe: p, client: client.WithTimeout(p.timeout)}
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
	waiting := s.queue
	s.queue, s.cause = nil, cause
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
	go s.send(b, func() {})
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
	for _, c := range calls {
		if !s.Up() {
			c.err = ErrDown
		} else if b := s.batchFor(c); b == nil {
			c.err = errBacklog
		} else {
			b.add(c)
		}
	}
}

// batchFor finds or makes room for c: last in the queue, or, if c is urgent and
// there is a backlog, behind the other urgent calls.
func (s *Shard) batchFor(c *Call) *batch {
	place, jumps := len(s.queue), c.urgent && len(s.queue) > 1
	if jumps {
		for place = 0; place < len(s.queue) && s.queue[place].jumped; {
			place++
		}
	}
	if place > 0 && s.queue[place-1].hasRoom() {
		return s.queue[place-1]
	}
	if place >= maxBatches {
		return nil
	}
	b := newBatch()
	b.jumped = jumps
	s.queue = slices.Insert(s.queue, place, b)
	s.work.Signal()
	return b
}

// serve sends batches until the shard is retired. Calls gather in the queue
// while the senders are busy, so batches grow with load and a lone call never waits.
func (s *Shard) serve() {
	replace := func() { go s.serve() }
	for {
		s.mu.Lock()
		for len(s.queue) == 0 && !s.retired {
			s.work.Wait()
		}
		if s.retired {
			s.mu.Unlock()
			return
		}
		b := s.next()
		s.mu.Unlock()
		if clock.Now().Sub(b.made) > maxWaits*s.pipe.timeout {
			b.finish(errBacklog)
		} else if !s.send(b, replace) {
			return
		}
	}
}

// next takes a batch from the queue. Those that have jumped it get every other
// turn, or a trickle of writes would starve the reads.
func (s *Shard) next() *batch {
	i := 0
	if s.lastJumped {
		i = max(slices.IndexFunc(s.queue, func(b *batch) bool { return !b.jumped }), 0)
	}
	b := s.queue[i]
	s.queue, s.lastJumped = slices.Delete(s.queue, i, i+1), b.jumped
	return b
}

// send runs b. go-redis cannot be made to return on time, so at the timeout a
// timer releases the callers and calls abandoned, and send later reports false.
func (s *Shard) send(b *batch, abandoned func()) bool {
	ctx, cancel := context.WithCancel(s.pipe.ctx)
	defer cancel()
	fail := func(err error) {
		s.Trip(err) // first, so that the callers' next calls fail at once
		b.finish(err)
	}
	timer := time.AfterFunc(s.pipe.timeout, func() {
		fail(fmt.Errorf("redis did not answer within %v", s.pipe.timeout))
		cancel()
		abandoned()
	})
	if err := s.exchange(ctx, b); err != nil {
		fail(err)
	}
	b.finish(nil)
	return timer.Stop()
}

// exchange returns an error only if the shard as a whole has failed.
func (s *Shard) exchange(ctx context.Context, b *batch) error {
	b.anchor.Local = clock.Now()
	pipeline := pipelineOf(ctx, s.client, b.calls)
	var now *redis.TimeCmd
	if slices.ContainsFunc(b.calls, func(c *Call) bool { return c.timed }) {
		now = pipeline.Time(ctx)
	}
	if _, err := pipeline.Exec(ctx); err != nil {
		if err := s.mend(ctx, b.calls); err != nil {
			return err
		}
	}
	if now == nil {
		return nil
	}
	b.anchor.Redis = clock.Stamp(now.Val().UnixMicro())
	return now.Err()
}

// mend sends again the scripts that the server turned away unrun, because it did
// not know them or their slot has moved.
func (s *Shard) mend(ctx context.Context, calls []*Call) error {
	var unknown, moved []*Call
	for _, c := range calls {
		switch err := c.cmd.Err(); {
		case err == nil:
		case isOutage(err):
			return err
		case s.pipe.cluster != nil && isRedirect(err):
			s.pipe.cluster.ReloadState(s.pipe.ctx)
			// A plain read is left to fail, as its reply would not match this
			// shard's clock. The script that follows a failed read brings its own.
			if c.script != nil {
				c.spellOut()
				moved = append(moved, c)
			}
		case c.script != nil && redis.HasErrorPrefix(err, "NOSCRIPT"):
			c.spellOut()
			unknown = append(unknown, c)
		}
	}
	if len(moved) > 0 {
		_, _ = pipelineOf(ctx, s.pipe.cluster, moved).Exec(ctx) // each call has its own error
	}
	if _, err := pipelineOf(ctx, s.client, unknown).Exec(ctx); isOutage(err) {
		return err
	}
	return nil
}

func pipelineOf(ctx context.Context, client redis.Cmdable, calls []*Call) redis.Pipeliner {
	pipeline := client.Pipeline()
	for _, c := range calls {
		_ = pipeline.Process(ctx, once{c.cmd}) // only queues
	}
	return pipeline
}

func isRedirect(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	return moved || asked
}

// isOutage tells a failure of the server from the failure of one command.
// A full server is no outage: it still answers reads and takes invalidations.
func isOutage(err error) bool {
	if _, replied := errors.AsType[redis.Error](err); !replied {
		return err != nil
	}
	return redis.IsLoadingError(err) || redis.IsClusterDownError(err) || redis.IsMasterDownError(err) ||
		redis.IsMaxClientsError(err) || redis.IsAuthError(err) || redis.HasErrorPrefix(err, "BUSY ") ||
		strings.Contains(err.Error(), "READONLY") // Redis 6.2 wraps a script's errors
}

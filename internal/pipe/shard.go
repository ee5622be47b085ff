package pipe

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
)

const (
	// senders is how many queued pipelines are on the wire at once. More would only
	// make each smaller.
	senders = 2
	// maxWaits is how many timeouts a call may wait in the queue. A Redis that is only
	// slow still spares the origin.
	maxWaits = 4
	// maxReplyTimeouts is how many timeouts a pipeline may last while its replies keep coming.
	maxReplyTimeouts = 8

	// A shard that times out twice within flapWindow must answer in half the timeout to
	// come back, for flapWindow more. Each return makes every local copy unverified, so
	// a Redis that hovers about the timeout would cost the origin more than a dead one.
	flapWindow = 30 * time.Second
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
	client *redis.Client // the user's, or its client for this node of a Cluster
	// These are clones of that client, and share its pools. They differ in their
	// socket deadlines, by which a connection to a frozen server is given up.
	strict  *redis.Client // for short exchanges: one timeout
	lenient *redis.Client // for pipelines: maxReplyTimeouts
	hasty   *redis.Client // for direct reads: directPatience

	up     atomic.Bool
	merges atomic.Bool
	anchor atomic.Pointer[clock.Anchor] // the last reading of its clock

	mu      sync.Mutex
	work    sync.Cond
	queue   queue
	sizer   sizer
	onWire  int // pipelines and direct reads, but not probes
	direct  direct
	retired bool
	cause   error // of the last trip

	timedOutAt    clock.Instant // when a timeout last took it down
	flappingUntil clock.Instant
}

func newShard(p *Pipe, client *redis.Client) *Shard {
	s := &Shard{
		pipe: p, client: client, sizer: sizer{maxCalls: maxPipelineCalls},
		strict: client.WithTimeout(p.timeout), lenient: client.WithTimeout(maxReplyTimeouts * p.timeout),
		hasty: client.WithTimeout(directPatience),
	}
	s.strict.AddHook(setupHook{})
	s.lenient.AddHook(setupHook{})
	s.work.L = &s.mu
	for range senders {
		go s.serve()
	}
	return s
}

// Addr names the shard in logs.
func (s *Shard) Addr() string { return s.strict.Options().Addr }

// Up reports whether the shard takes calls.
func (s *Shard) Up() bool { return s.up.Load() }

// RoundTrip is how long the shard last took to answer a short pipeline.
func (s *Shard) RoundTrip() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sizer.roundTrip
}

// SetMerging says whether one script may work on any keys of the shard. Until it is
// set, each call of a batch script is sent on its own.
func (s *Shard) SetMerging(allowed bool) { s.merges.Store(allowed) }

// Cause returns the last failure that took the shard down or kept it down, or nil.
func (s *Shard) Cause() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cause
}

// Restore lets the shard take calls again.
func (s *Shard) Restore() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.up.Store(!s.retired)
}

// Trip takes the shard down, and fails the calls that wait for it.
func (s *Shard) Trip(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wasUp := s.up.Swap(false)
	s.cause = cause
	s.queue.failBefore(clock.Never, cause)
	if !wasUp {
		return
	}
	if now := clock.Now(); isTimeout(cause) {
		if now.Sub(max(s.timedOutAt, s.flappingUntil)) < flapWindow {
			s.flappingUntil = now.Add(flapWindow)
		}
		s.timedOutAt = now
	}
	s.pipe.trips.Add(1)
	s.pipe.changed()
	if s.pipe.cluster != nil {
		s.pipe.cluster.doubt()
	}
}

// Subscribe opens a subscription on the shard.
func (s *Shard) Subscribe(ctx context.Context, channels ...string) *redis.PubSub {
	return s.strict.Subscribe(ctx, channels...)
}

// Probe sends calls in a pipeline of their own, even if the shard is down.
func (s *Shard) Probe(calls ...*Call) {
	timeout := s.pipe.timeout
	s.mu.Lock()
	if !s.Up() && clock.Now() < s.flappingUntil {
		timeout /= 2
	}
	s.mu.Unlock()

	makeGroup(calls)
	go func() {
		w := s.newSender(s.strict, timeout, func() {})
		defer w.close()
		w.send(calls)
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

func makeGroup(calls []*Call) {
	g := &calls[0].leads
	g.done = make(chan struct{})
	g.left.Store(int32(len(calls)))
	for _, c := range calls {
		c.group = g
	}
}

func (s *Shard) enqueue(calls []*Call) {
	// A group ends with its last call, so one that spanned many pipelines would keep
	// those who wait for its first calls waiting.
	for i := 0; i < len(calls); i += maxPipelineCalls {
		makeGroup(calls[i:min(i+maxPipelineCalls, len(calls))])
	}
	now := clock.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queue.empty() {
		s.work.Signal() // otherwise a sender has been woken already, or all are busy
	}
	for _, c := range calls {
		if !s.Up() {
			c.fail(ErrDown)
		} else if !s.queue.add(c, now) {
			c.fail(errBacklog)
		}
	}
}

// serve sends pipelines until the shard is retired. Calls gather in the queue
// while the senders are busy, so pipelines grow with load and a lone call never waits.
func (s *Shard) serve() {
	w := s.newSender(s.lenient, s.pipe.timeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.onWire--
		go s.serve()
	})
	defer w.close()
	for calls := s.next(nil); len(calls) > 0 && w.send(calls); {
		calls = s.next(calls)
	}
}

// next waits for the calls of a sender's next pipeline, and returns none once the
// shard is retired. It reuses the slice of the pipeline that has just ended, if any.
func (s *Shard) next(ended []*Call) []*Call {
	clear(ended)
	if len(ended) > 1 {
		// The callers who have just been woken are likely to call again. If they run
		// first, their calls share the next pipeline, and each pipeline costs system calls.
		runtime.Gosched()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(ended) > 0 {
		s.onWire--
	}
	for !s.retired {
		s.queue.failBefore(clock.Now().Add(-maxWaits*s.pipe.timeout), errBacklog)
		if calls := s.queue.take(ended[:0], s.sizer.maxCalls); len(calls) > 0 {
			s.onWire++
			if !s.queue.empty() {
				s.work.Signal()
			}
			return calls
		}
		s.work.Wait()
	}
	return nil
}

func (s *Shard) observe(calls int, waiting, replying time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sizer.observe(calls, waiting, replying, s.pipe.timeout)
}

func (s *Shard) observeTimeout(calls int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sizer.shrink(calls)
}

package pipe

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
)

// A sender has one pipeline on the wire at a time, and a watchdog over it.
//
// The watchdog measures silence, not the length of the exchange. Each reply starts
// the timeout anew, and so does each step in setting up a connection. A Redis that is
// far away, or has much to say, is therefore not taken for a dead one.
//
// go-redis cannot be made to return on time. So when the silence is too long, the
// watchdog fails the calls itself, and the sender is abandoned for a new one.
type sender struct {
	shard    *Shard
	exchange *exchange
	timeout  time.Duration
	cancel   context.CancelFunc
	replace  func() // called when the sender is abandoned
	// redirecting is set if its calls go to another shard; see redirect.go. How they
	// fare then says nothing of this one.
	redirecting bool

	lastHeard  atomic.Int64 // the last sign of life, or the start of the exchange
	dialed     atomic.Bool  // this exchange has made a connection
	roundTrip  atomic.Int64 // the silence before the first reply
	firstReply atomic.Int64 // when that reply came; 0 until it has

	mu       sync.Mutex
	calls    []*Call // on the wire; whoever takes them from here must end them
	watchdog *time.Timer
	watching bool // the watchdog's timer is set
}

type senderKey struct{}

func (s *Shard) newSender(client redis.UniversalClient, timeout time.Duration, replace func()) *sender {
	w := &sender{shard: s, timeout: timeout, replace: replace}
	ctx, cancel := context.WithCancel(context.WithValue(s.pipe.ctx, senderKey{}, w))
	w.exchange, w.cancel = newExchange(ctx, s, client, w), cancel
	w.watchdog = time.AfterFunc(clock.Forever, w.checkSilence)
	return w
}

func (w *sender) close() {
	w.watchdog.Stop()
	w.cancel()
}

// send makes the calls and ends them. It reports false if the sender has been abandoned.
func (w *sender) send(calls []*Call) bool {
	now := clock.Now()
	w.begin(calls, now)
	err := w.exchange.run(calls, now)
	if w.takeCalls() == nil {
		return false
	}
	if err != nil {
		w.exchange.reset()
		w.fail(calls, err)
		return true
	}
	if !w.redirecting {
		replying := time.Duration(w.lastHeard.Load() - w.firstReply.Load())
		w.shard.observe(len(calls), time.Duration(w.roundTrip.Load()), replying)
	}
	w.exchange.deliver()
	return true
}

// begin leaves a timer that is already set alone. Setting it for each pipeline would
// cost more than letting it fire once for each timeout and find nothing wrong.
func (w *sender) begin(calls []*Call, now clock.Instant) {
	w.lastHeard.Store(int64(now))
	w.firstReply.Store(0)
	w.dialed.Store(false)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls = calls
	if !w.watching {
		w.watching = true
		w.watchdog.Reset(w.timeout)
	}
}

func (w *sender) takeCalls() (calls []*Call) {
	w.mu.Lock()
	defer w.mu.Unlock()
	calls, w.calls = w.calls, nil
	return calls
}

func (w *sender) fail(calls []*Call, err error) {
	if !w.redirecting {
		if isTimeout(err) {
			w.shard.observeTimeout(len(calls))
		}
		w.shard.Trip(err) // first, so that the callers' next calls fail at once
	}
	for _, c := range calls {
		c.fail(err)
	}
}

// checkSilence is the watchdog.
func (w *sender) checkSilence() {
	w.mu.Lock()
	defer w.mu.Unlock()
	left := clock.Instant(w.lastHeard.Load()).Add(w.timeout).Sub(clock.Now())
	switch {
	case w.calls == nil:
		w.watching = false
	case left > 0:
		w.watchdog.Reset(left)
	default:
		w.fail(w.calls, silenceError(w.timeout))
		w.calls = nil
		w.cancel()
		w.replace()
	}
}

func (w *sender) noteReply() {
	now := int64(clock.Now())
	if before := w.lastHeard.Swap(now); w.firstReply.Load() == 0 {
		w.firstReply.Store(now)
		w.roundTrip.Store(now - before)
	}
}

type silenceError time.Duration

func (e silenceError) Error() string {
	return fmt.Sprintf("redis did not answer within %v", time.Duration(e))
}

func (silenceError) Timeout() bool { return true }

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[interface {
		error
		Timeout() bool
	}](err)
	return ok && timeout.Timeout()
}

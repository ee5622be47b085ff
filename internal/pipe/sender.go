package pipe

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
)

// A sender runs one batch at a time. go-redis cannot be made to return on time,
// so at the timeout a timer releases the callers, and the sender is given up.
type sender struct {
	shard  *Shard
	ctx    context.Context
	cancel context.CancelFunc
	timer  *time.Timer
	batch  atomic.Pointer[batch]
}

func (s *Shard) newSender(givenUp func()) *sender {
	w := &sender{shard: s}
	w.ctx, w.cancel = context.WithCancel(s.pipe.ctx)
	w.timer = time.AfterFunc(clock.Forever, func() {
		s.fit(w.batch.Load(), s.pipe.timeout)
		w.fail(fmt.Errorf("redis did not answer within %v", s.pipe.timeout))
		w.cancel()
		givenUp()
	})
	w.timer.Stop()
	return w
}

// send reports false if the sender has been given up.
func (w *sender) send(b *batch) bool {
	w.batch.Store(b)
	w.timer.Reset(w.shard.pipe.timeout)
	if err := w.shard.exchange(w.ctx, b); err != nil {
		w.fail(err)
	}
	inTime := w.timer.Stop()
	if len(b.calls) >= minBatchCalls {
		w.shard.fit(b, clock.Now().Sub(b.anchor.Local))
	}
	b.finish(nil)
	if inTime {
		w.batch.Store(nil) // its replies may be large
	}
	return inTime
}

func (w *sender) fail(err error) {
	w.shard.Trip(err) // first, so that the callers' next calls fail at once
	w.batch.Load().finish(err)
}

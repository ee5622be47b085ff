package pipe

import (
	"context"
	"time"

	"github.com/levee/levee/internal/clock"
)

const (
	// directPatience is how long a direct read may take, and so how late its caller may
	// notice that it has been cancelled.
	directPatience = 10 * time.Millisecond
	// directRoundTrip is the longest round trip at which reads are direct. Beyond it,
	// the hand-off that they save hardly counts.
	directRoundTrip = 2 * time.Millisecond
	// directPause is how long reads are not direct after one has run out of patience,
	// which costs go-redis its connection.
	directPause = time.Second
)

// A direct lets a caller who finds the shard idle make its read itself. That saves waking
// a sender and being woken by it, which is a fifth of a lone read from a Redis nearby.
//
// A caller inside go-redis cannot leave when its context ends. So a direct read has very
// little patience, and if it fails in any way it is queued like any other. That is safe
// for a plain read, which may be sent twice. The shard's lock guards pausedUntil, and
// the other fields belong to the one caller who is reading.
type direct struct {
	pausedUntil clock.Instant
	exchange    *exchange
	lone        [1]*Call
	giveUp      *time.Timer // cancels the exchange's context, which ends a wait for a connection
}

// readDirectly reports false if the call has yet to be made.
func (s *Shard) readDirectly(ctx context.Context, c *Call) (ok bool) {
	if deadline, has := ctx.Deadline(); has && time.Until(deadline) < 2*directPatience {
		return false
	}
	now := clock.Now()
	s.mu.Lock()
	idle := s.Up() && s.onWire == 0 && s.queue.empty() && s.sizer.roundTrip < directRoundTrip && now >= s.direct.pausedUntil
	if idle {
		s.onWire++
	}
	s.mu.Unlock()
	if !idle {
		return false
	}

	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.onWire--; !ok {
			s.direct = direct{pausedUntil: clock.Now().Add(directPause)}
		}
	}()
	return s.direct.read(s, c, now)
}

func (d *direct) read(s *Shard, c *Call, now clock.Instant) bool {
	if d.exchange == nil {
		ctx, cancel := context.WithCancel(context.Background())
		d.exchange, d.giveUp = newExchange(ctx, s, s.hasty, nil), time.AfterFunc(directPatience, cancel)
	}
	x := d.exchange
	d.giveUp.Reset(directPatience)
	d.lone[0] = c
	err := x.run(d.lone[:], now)
	if !d.giveUp.Stop() {
		d.exchange = nil // its context has been cancelled
	}
	if err != nil {
		c.command.SetErr(nil)
	} else {
		x.deliver()
	}
	d.lone[0] = nil
	return err == nil
}

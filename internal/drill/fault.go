package drill

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/scratch"
)

// A redisFault spoils Redis for the workers between begin and end. One that takes Redis
// away brings it back without their keys.
type redisFault interface {
	begin() error
	end(context.Context) error
	Close() error
}

// redisFault strikes the server itself only if the drill started it as a process,
// and is to kill or freeze it. Otherwise it points target at a proxy, and strikes that.
func (s *stage) redisFault(target *redisTarget) (redisFault, error) {
	if s.redisServer != nil && s.opts.Slow == nil {
		return serverFault{s.redisServer, s.opts.Freeze}, nil
	}
	options, err := redis.ParseURL(target.URL)
	if err != nil {
		return nil, err
	}
	proxy, err := scratch.StartProxy(options.Addr)
	if err != nil {
		return nil, err
	}
	target.Via = proxy.Addr()
	if s.opts.Slow != nil {
		return slowFault{proxy, *s.opts.Slow}, nil
	}
	return proxyFault{proxy, s.opts.Freeze, s.deleteKeys}, nil
}

func inflict(ctx context.Context, fault redisFault, start time.Time, down span) error {
	if !sleepUntil(ctx, start.Add(down.From)) {
		return ctx.Err()
	}
	if err := fault.begin(); err != nil {
		return err
	}
	if !sleepUntil(ctx, start.Add(down.To)) {
		return ctx.Err()
	}
	return fault.end(ctx)
}

type serverFault struct {
	server *scratch.Redis
	freeze bool
}

func (f serverFault) begin() error {
	if f.freeze {
		return f.server.Freeze()
	}
	f.server.Kill()
	return nil
}

func (f serverFault) end(ctx context.Context) error { return f.server.Restart(ctx) }
func (serverFault) Close() error                    { return nil }

type proxyFault struct {
	*scratch.Proxy
	freeze     bool
	deleteKeys func(context.Context) error
}

func (f proxyFault) begin() error {
	if f.freeze {
		f.Freeze()
	} else {
		f.Cut()
	}
	return nil
}

func (f proxyFault) end(ctx context.Context) error {
	f.Cut() // a restart also ends the connections that were frozen
	defer f.Heal()
	return f.deleteKeys(ctx)
}

// A slowFault holds back every reply, as a congested network does. No connection
// is closed and no key is lost, so a client has nothing but the delay to go by.
// Delays do not add up, so a pipeline pays once. The proxy is in place for the whole
// trial, so latencies outside the outage include its hop.
type slowFault struct {
	*scratch.Proxy
	roundTrip time.Duration
}

func (f slowFault) begin() error {
	f.Delay(f.roundTrip)
	return nil
}

func (f slowFault) end(context.Context) error {
	f.Delay(0)
	return nil
}

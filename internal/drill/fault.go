package drill

import (
	"context"
	"time"

	"github.com/levee/levee/internal/scratch"
)

// A redisFault takes Redis away from the workers, and brings it back without their keys.
type redisFault interface {
	begin() error
	end(context.Context) error
	Close() error
}

// redisFault strikes the server itself only if the drill started it as a
// process. For any other it points target at a proxy, and strikes that.
func (s *stage) redisFault(target *redisTarget) (redisFault, error) {
	if s.redisServer != nil {
		return serverFault{s.redisServer, s.opts.Freeze}, nil
	}
	proxy, err := scratch.StartProxy(s.redisAdmin.Options().Addr)
	if err != nil {
		return nil, err
	}
	target.Via = proxy.Addr()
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

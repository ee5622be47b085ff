package pipe

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
)

// A setupHook tells a sender of each step in setting up a connection, which takes
// several round trips. go-redis sends those commands through the hooks of the client
// that needs the connection, with the context of the pipeline that waits for it.
type setupHook struct{}

func (setupHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (setupHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return setupStep(ctx, func() error { return next(ctx, cmd) })
	}
}

func (setupHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if _, ours := cmds[0].(*command); ours {
			return next(ctx, cmds)
		}
		return setupStep(ctx, func() error { return next(ctx, cmds) })
	}
}

func setupStep(ctx context.Context, step func() error) error {
	w, ok := ctx.Value(senderKey{}).(*sender)
	if !ok {
		return step()
	}
	// That the first step begins shows that the dial has succeeded. This counts only
	// once, because a frozen server accepts any number of connections.
	if !w.dialed.Swap(true) {
		w.lastHeard.Store(int64(clock.Now()))
	}
	err := step()
	if _, refused := errors.AsType[redis.Error](err); err == nil || refused {
		w.lastHeard.Store(int64(clock.Now()))
	}
	return err
}

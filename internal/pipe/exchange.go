package pipe

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
)

// anchorLife is how long one reading of the server's clock serves later pipelines.
const anchorLife = 10 * time.Millisecond

// exchange returns an error only if the shard as a whole has failed.
func (s *Shard) exchange(ctx context.Context, b *batch) error {
	b.anchor.Local = clock.Now()
	pipeline := pipelineOf(ctx, s.client, b.calls)
	var now *redis.TimeCmd
	if last := s.anchor.Load(); last != nil && b.anchor.Local.Sub(last.Local) < anchorLife {
		b.anchor.Redis = last.Stamp(b.anchor.Local) // it errs the same way as a new reading
	} else if slices.ContainsFunc(b.calls, func(c *Call) bool { return c.timed }) {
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
	if err := now.Err(); err != nil {
		return err
	}
	b.anchor.Redis = clock.Stamp(now.Val().UnixMicro())
	s.anchor.Store(new(b.anchor))
	return nil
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

package pipe

import (
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
)

// anchorLife is how long one reading of the server's clock serves later pipelines.
const anchorLife = 10 * time.Millisecond

// An exchange is one pipeline: its calls, and the commands that carry them.
//
// Replies stay in the commands until deliver copies them to the calls. So if the
// watchdog fails the calls first, a late reply changes nothing that a caller reads.
type exchange struct {
	calls    []*Call
	commands []*command
	anchor   clock.Anchor
}

// exchange sends the calls and reads their replies. It returns an error only if the
// shard as a whole has failed.
func (w *sender) exchange(x *exchange) error {
	s := w.shard
	x.buildCommands(s.merges.Load())

	var extra []redis.Cmder
	var now *redis.TimeCmd
	if last := s.anchor.Load(); last != nil && x.anchor.Local.Sub(last.Local) < anchorLife {
		x.anchor.Redis = last.Stamp(x.anchor.Local) // it errs the same way as a new reading
	} else if slices.ContainsFunc(x.calls, func(c *Call) bool { return c.timed }) {
		now = redis.NewTimeCmd(w.ctx, "time")
		extra = append(extra, now)
	}

	if err := w.pipeline(w.client, x.commands, extra...); err != nil {
		if err := w.resendUnrun(x.commands); err != nil {
			return err
		}
	}
	for _, cmd := range x.commands {
		if err := cmd.outage(); err != nil {
			return err
		}
	}
	if now != nil {
		if err := now.Err(); err != nil {
			return err
		}
		x.anchor.Redis = clock.Stamp(now.Val().UnixMicro())
		s.anchor.Store(new(x.anchor))
	}
	return nil
}

// buildCommands gives each call a command of its own, except that with merge the
// calls of each batch script share one.
func (x *exchange) buildCommands(merge bool) {
	var byScript map[*BatchScript][]*Call
	for _, c := range x.calls {
		switch {
		case c.batch == nil:
			x.commands = append(x.commands, &c.command)
		case !merge || len(x.calls) == 1:
			x.commands = append(x.commands, c.batch.merge([]*Call{c}))
		default:
			if byScript == nil {
				byScript = make(map[*BatchScript][]*Call)
			}
			byScript[c.batch] = append(byScript[c.batch], c)
		}
	}
	for script, calls := range byScript {
		for chunk := range slices.Chunk(calls, maxBatchKeys) {
			x.commands = append(x.commands, script.merge(chunk))
		}
	}
}

// pipeline sends the commands in one round trip, and returns the first of their errors.
func (w *sender) pipeline(client redis.Cmdable, commands []*command, extra ...redis.Cmder) error {
	cmds := make([]redis.Cmder, 0, len(commands)+len(extra))
	for _, cmd := range commands {
		cmd.sender = w
		cmds = append(cmds, cmd)
	}
	pipeline := client.Pipeline()
	_ = pipeline.BatchProcess(w.ctx, append(cmds, extra...)...) // only queues
	_, err := pipeline.Exec(w.ctx)
	return err
}

// resendUnrun sends again the scripts that the server turned away without running
// them, because it did not know them or their slot has moved.
func (w *sender) resendUnrun(commands []*command) error {
	cluster := w.shard.pipe.cluster
	var unknown, moved []*command
	for _, cmd := range commands {
		switch err := cmd.Err(); {
		case err == nil:
		case isOutage(err):
			return err
		case cluster != nil && isRedirect(err):
			cluster.ReloadState(w.shard.pipe.ctx)
			// A plain read is left to fail, as its reply would not match this
			// shard's clock. The script that follows a failed read brings its own.
			if cmd.script != nil {
				cmd.useSource()
				cmd.redirected = true
				moved = append(moved, cmd)
			}
		case cmd.script != nil && redis.HasErrorPrefix(err, "NOSCRIPT"):
			cmd.useSource()
			unknown = append(unknown, cmd)
		case len(cmd.merged) > 1 && redis.HasErrorPrefix(err, "CROSSSLOT"):
			w.shard.SetMerging(false) // the server has been split into shards while we were connected
		}
	}
	if len(moved) > 0 {
		_ = w.pipeline(cluster, moved) // each command has its own error
	}
	_ = w.pipeline(w.client, unknown) // each command has its own error
	return nil
}

// deliver ends each call with its reply.
func (x *exchange) deliver() {
	for _, cmd := range x.commands {
		if cmd.merged != nil {
			cmd.split(x.anchor.Local)
		}
	}
	for _, c := range x.calls {
		if c.batch == nil {
			c.result, c.err, c.anchor = c.command.value(), c.command.Err(), x.anchor
			c.replySize.noteTexts(c.command.texts())
		}
		c.end()
	}
}

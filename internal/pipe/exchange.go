package pipe

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
)

// anchorLife is how long one reading of the server's clock serves later pipelines.
const anchorLife = 10 * time.Millisecond

// An exchange runs one pipeline at a time: its calls, and the commands that carry them.
//
// Replies stay in the commands until deliver copies them to the calls. So if the
// watchdog fails the calls first, a late reply changes nothing that a caller reads.
type exchange struct {
	shard  *Shard
	client redis.UniversalClient
	ctx    context.Context
	sender *sender // told of each reply; nil for a direct read

	calls    []*Call
	commands []*command
	anchor   clock.Anchor

	// These are kept for the next run.
	pipeline redis.Pipeliner
	cmds     []redis.Cmder
}

func newExchange(ctx context.Context, s *Shard, client redis.UniversalClient, w *sender) *exchange {
	return &exchange{shard: s, client: client, ctx: ctx, sender: w, pipeline: client.Pipeline()}
}

// run sends the calls and reads their replies. It returns an error only if the shard
// as a whole has failed. deliver or reset must follow.
func (x *exchange) run(calls []*Call, now clock.Instant) error {
	s := x.shard
	x.calls, x.anchor = calls, clock.Anchor{Local: now}
	x.buildCommands(s.merges.Load())

	var serverTime *redis.TimeCmd
	if last := s.anchor.Load(); last != nil && now.Sub(last.Local) < anchorLife {
		x.anchor.Redis = last.Stamp(now) // it errs the same way as a new reading
	} else if slices.ContainsFunc(calls, func(c *Call) bool { return c.timed }) {
		serverTime = redis.NewTimeCmd(x.ctx, "time")
	}

	var err error
	if x.sender == nil && serverTime == nil {
		err = x.client.Process(x.ctx, x.commands[0]) // a pipeline of one costs go-redis more
	} else {
		err = x.send(x.commands, serverTime)
	}
	if err != nil {
		if err := x.resendUnrun(); err != nil {
			return err
		}
	}
	for _, cmd := range x.commands {
		if err := cmd.outage(); err != nil && !x.slotLeft(err) {
			return err
		}
	}
	if serverTime != nil {
		if err := serverTime.Err(); err != nil {
			return err
		}
		x.anchor.Redis = clock.Stamp(serverTime.Val().UnixMicro())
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

// send makes one round trip, and returns the first of the commands' errors.
func (x *exchange) send(commands []*command, serverTime *redis.TimeCmd) error {
	cmds := x.cmds[:0]
	for _, cmd := range commands {
		cmd.sender = x.sender
		cmds = append(cmds, cmd)
	}
	if serverTime != nil {
		cmds = append(cmds, serverTime)
	}
	_ = x.pipeline.BatchProcess(x.ctx, cmds...) // only queues, and takes a copy
	clear(cmds)
	x.cmds = cmds
	_, err := x.pipeline.Exec(x.ctx)
	return err
}

// resendUnrun sends again the scripts that the server turned away without running
// them, because it did not know them. If a slot has left the shard, it has the Cluster's
// map read again.
func (x *exchange) resendUnrun() error {
	var unknown []*command
	for _, cmd := range x.commands {
		switch err := cmd.Err(); {
		case err == nil:
		case x.slotLeft(err):
			x.shard.pipe.cluster.doubt()
		case isOutage(err):
			return err
		case cmd.script != nil && redis.HasErrorPrefix(err, "NOSCRIPT"):
			cmd.useSource()
			unknown = append(unknown, cmd)
		case len(cmd.merged) > 1 && redis.HasErrorPrefix(err, "CROSSSLOT"):
			x.shard.SetMerging(false) // the server has been split into shards while we were connected
		}
	}
	_ = x.send(unknown, nil) // each command has its own error
	return nil
}

// slotLeft reports whether err says that the key's slot now has another owner, or none.
// The shard itself is well. ASK is not among these, as a slot keeps its owner while it moves.
func (x *exchange) slotLeft(err error) bool {
	_, moved := redis.IsMovedError(err)
	return x.shard.pipe.IsCluster() && (moved || redis.HasErrorPrefix(err, "CLUSTERDOWN Hash slot not served"))
}

// deliver ends each call with its reply, or sends it on to the shard that now has its key.
func (x *exchange) deliver() {
	for _, cmd := range x.commands {
		if cmd.merged != nil {
			cmd.split(x.anchor.Local)
		}
	}
	var moved redirects
	mayRedirect := x.shard.pipe.IsCluster() && x.sender != nil && !x.sender.redirecting
	for _, c := range x.calls {
		if c.batch == nil {
			c.result, c.err, c.anchor = c.command.value(), c.command.Err(), x.anchor
			c.replySize.noteTexts(c.command.texts())
		}
		if c.err == nil || !mayRedirect || !moved.take(c) {
			c.end()
		}
	}
	x.reset()
	moved.send(x.shard)
}

// reset lets go of the replies, which may be large.
func (x *exchange) reset() {
	clear(x.commands)
	x.calls, x.commands = nil, x.commands[:0]
}

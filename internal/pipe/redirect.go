package pipe

// This file has the scripts that a Cluster's shard turns away, as their slot has moved
// or is moving. They have not run, so sending them on is no second attempt.
//
// A plain read is left to fail instead, as its reply would not match the first shard's
// clock. The script that follows a failed read brings its own.

import (
	"slices"

	"github.com/redis/go-redis/v9"
)

// redirectTarget returns the address that err sends a command on to, if any.
func redirectTarget(err error) (addr string, redirected bool) {
	if addr, moved := redis.IsMovedError(err); moved {
		return addr, true
	}
	return redis.IsAskError(err)
}

// redirects holds calls by the address that they are to be sent on to.
type redirects map[string][]*Call

// take reports whether it has taken over a call whose reply is an error.
func (r *redirects) take(c *Call) bool {
	addr, redirected := redirectTarget(c.err)
	if !redirected || c.batch == nil && c.command.script == nil {
		return false
	}
	if *r == nil {
		*r = make(redirects)
	}
	(*r)[addr] = append((*r)[addr], c)
	return true
}

// send sends the calls on, with a sender for each target. If they stayed in the source's
// pipeline, a target that is silent would hold up the other calls and take the source down.
func (r redirects) send(source *Shard) {
	for addr, calls := range r {
		// The calls of a source that is down are probes, which must get through to bring it up.
		if source.Up() && source.pipe.isDown(addr) {
			for _, c := range calls {
				c.fail(ErrDown)
			}
			continue
		}
		go func() {
			w := source.newSender(source.pipe.cluster.client, source.pipe.timeout, func() {})
			defer w.close()
			w.redirecting = true
			w.send(calls)
		}()
	}
}

func (p *Pipe) isDown(addr string) bool {
	shards, _ := p.Shards()
	return slices.ContainsFunc(shards, func(s *Shard) bool { return !s.Up() && answersTo(s.client, addr) })
}

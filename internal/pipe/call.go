package pipe

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
)

// A Call is one command on its way to the shard that owns its key.
// It is sent at most once.
type Call struct {
	key    string
	cmd    *redis.Cmd
	script *Script // nil for a plain command
	timed  bool    // the caller wants Anchor
	urgent bool
	reply  int // bytes expected, beyond a few

	batch *batch // nil if the call was never queued
	err   error  // why it was not
}

// Command returns a call of a plain command on key.
func Command(key string, args ...any) *Call {
	return &Call{key: key, cmd: redis.NewCmd(context.Background(), args...)}
}

// Timed asks for the server's time along with the reply; see Anchor.
func (c *Call) Timed() *Call {
	c.timed = true
	return c
}

// Urgent lets the call pass a backlog. It is for what keeps a promise: a write, the
// upkeep of a lease or of a share.
func (c *Call) Urgent() *Call {
	c.urgent = true
	return c
}

// Expecting says about how large the reply will be. A pipeline has one timeout, so
// it must not hold too many large ones.
func (c *Call) Expecting(bytes int) *Call {
	c.reply = bytes
	return c
}

// A Script is a Lua script.
type Script struct {
	source, sha any // strings, boxed once rather than at each call
}

// NewScript returns the script with the given source.
func NewScript(source string) *Script {
	sum := sha1.Sum([]byte(source))
	return &Script{source: source, sha: hex.EncodeToString(sum[:])}
}

// Call returns a call of the script on one key.
func (s *Script) Call(key string, args ...any) *Call {
	return s.CallKeys([]string{key}, args...)
}

// CallKeys returns a call of the script on keys that share a Cluster slot.
func (s *Script) CallKeys(keys []string, args ...any) *Call {
	all := append(make([]any, 0, 3+len(keys)+len(args)), "evalsha", s.sha, len(keys))
	for _, key := range keys {
		all = append(all, key)
	}
	c := Command(keys[0], append(all, args...)...)
	c.script = s
	return c
}

// spellOut makes the call carry the script's source, for a server that does not
// know it. That server has run nothing, so this is no second attempt.
func (c *Call) spellOut() {
	c.cmd = redis.NewCmd(context.Background(), append([]any{"eval", c.script.source}, c.cmd.Args()[2:]...)...)
}

// size is about how many bytes the call and its reply put on the wire.
func (c *Call) size() (n int) {
	for _, arg := range c.cmd.Args() {
		if b, ok := arg.([]byte); ok {
			n += len(b)
		}
	}
	return n + 4*len(c.key) + c.reply
}

// Wait waits for the call to end, and reports false if cancel is closed first.
func (c *Call) Wait(cancel <-chan struct{}) bool {
	if c.batch == nil {
		return true
	}
	select {
	case <-c.batch.done:
		return true
	case <-cancel:
	}
	select {
	case <-c.batch.done: // both were ready
		return true
	default:
		return false
	}
}

// Result waits for the call to end and returns its reply. After an error of the
// network or a timeout, the command may have run, or may yet run.
func (c *Call) Result() (any, error) {
	if c.batch == nil {
		return nil, c.err
	}
	<-c.batch.done
	if c.batch.err != nil {
		return nil, c.batch.err // the sender may still be writing to c.cmd
	}
	return c.cmd.Result()
}

// Err is Result for a caller that needs no reply.
func (c *Call) Err() error {
	_, err := c.Result()
	return err
}

// Reply is Result for a call that answers with a list of at least n items.
func (c *Call) Reply(n int) (Reply, error) {
	result, err := c.Result()
	if err != nil {
		return nil, err
	}
	reply, _ := result.([]any)
	if len(reply) < n {
		return nil, fmt.Errorf("redis replied with %d items where %d are expected", len(reply), n)
	}
	return reply, nil
}

// Anchor ties the server's clock to ours. It is valid once the call has
// succeeded; its Redis time is set only for a Timed call.
func (c *Call) Anchor() clock.Anchor { return c.batch.anchor }

// A Reply is a list that Redis returned.
type Reply []any

// Text returns item i, or "" if it is missing or not a string.
func (r Reply) Text(i int) string { return item[string](r, i) }

// Int returns item i, or 0 if it is missing or not an integer.
func (r Reply) Int(i int) int64 { return item[int64](r, i) }

func item[T any](r Reply, i int) (v T) {
	if i < len(r) {
		v, _ = r[i].(T)
	}
	return v
}

// once stops go-redis from sending a command again after a timeout, which would
// let a script run twice.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

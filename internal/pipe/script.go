package pipe

import (
	"context"
	"crypto/sha1"
	_ "embed" // for the prelude
	"encoding/hex"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
)

//go:embed prelude.lua
var preludeLua string

// A Script is a Lua script. It may use the functions in prelude.lua.
type Script struct {
	source, sha any // strings, boxed once rather than at each call
}

// NewScript returns the script with the given source.
func NewScript(source string) *Script {
	source = preludeLua + source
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
	c.command.script = s
	return c
}

// WithSource makes a call of a script send its source, and not its hash. That spares a
// round trip to a server that does not know the script.
func (c *Call) WithSource() *Call {
	c.command.useSource()
	return c
}

// maxBatchKeys is the most keys in one run of a batch script. Redis serves nobody
// else during a run, and this many take it about two milliseconds.
const maxBatchKeys = 128

// A BatchScript is a script that does the same work for each of its keys. Most of a
// short script's cost is in starting it, so the calls that share a pipeline are sent
// as one, if the server allows that.
//
// The script's arguments are the shared ones, and then those of each key in turn.
// It returns the server's time, and then a reply for each key. The reply for a key
// that has failed is the list {'error', text}.
type BatchScript struct {
	script  *Script
	shared  []any
	witness Witness
}

// Batched returns the script as a batch script, with the arguments that all its calls share.
func (s *Script) Batched(shared ...any) *BatchScript { return &BatchScript{script: s, shared: shared} }

// Witnessed gives each later call of the script a witness.
func (b *BatchScript) Witnessed(w Witness) *BatchScript {
	b.witness = w
	return b
}

// Call returns a call of the script for one key.
func (b *BatchScript) Call(key string, args ...any) *Call {
	return &Call{key: key, batch: b, args: args, witness: b.witness}
}

// merge returns the one command that makes all of the calls.
func (b *BatchScript) merge(calls []*Call) *command {
	args := make([]any, 0, 3+len(b.shared)+len(calls)*(1+len(calls[0].args)))
	args = append(args, "evalsha", b.script.sha, len(calls))
	for _, c := range calls {
		args = append(args, c.key)
	}
	args = append(args, b.shared...)
	for _, c := range calls {
		args = append(args, c.args...)
	}
	cmd := redis.NewCmd(context.Background(), args...)
	return &command{Cmder: cmd, script: b.script, merged: calls}
}

// split hands each of a merged command's calls its part of the reply.
func (cmd *command) split(sent clock.Instant) {
	reply, err := cmd.list(1 + len(cmd.merged))
	anchor := clock.Anchor{Local: sent, Redis: clock.Stamp(reply.Int(0))}
	for i, c := range cmd.merged {
		if c.anchor, c.err = anchor, err; err == nil {
			c.result, c.err = reply[1+i], errorIn(reply[1+i])
		}
	}
}

// A keyError is the server's refusal of one key of a batch script.
type keyError string

func (e keyError) Error() string { return string(e) }

// RedisError marks it, as go-redis marks its own, as a reply and not a failure of the network.
func (keyError) RedisError() {}

func errorIn(item any) error {
	if list, _ := item.([]any); Reply(list).Text(0) == "error" {
		return keyError(Reply(list).Text(1))
	}
	return nil
}

// list returns the reply, which must be a list of at least n items.
func (cmd *command) list(n int) (Reply, error) {
	if err := cmd.Err(); err != nil {
		return nil, err
	}
	return listOf(cmd.value(), n)
}

func listOf(result any, n int) (Reply, error) {
	reply, _ := result.([]any)
	if len(reply) < n {
		return nil, fmt.Errorf("redis replied with %d items where %d are expected", len(reply), n)
	}
	return reply, nil
}

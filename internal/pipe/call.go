package pipe

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
)

// A Call is one command on its way to the shard that owns its key.
// A script is run at most once.
type Call struct {
	key     string
	command command      // unless it is a call of a batch script
	batch   *BatchScript // if it is
	args    []any        // its own arguments to that script

	timed     bool
	urgent    bool
	replySize *SizeEstimate // nil if the reply is always small
	witness   Witness       // may be nil

	// The shard's lock guards these while the call is queued.
	next     *Call
	queuedAt clock.Instant

	// Whoever takes the call off the queue sets its outcome, and then calls end.
	result any
	err    error
	anchor clock.Anchor
	ended  atomic.Bool
	group  *group // nil if the call ended before Send returned
	leads  group  // the group of the calls that were sent with this one as their first
}

// A group is calls that were queued together, and share one channel to wait on.
type group struct {
	left atomic.Int32
	done chan struct{}
}

// end ends a call that Redis has answered.
func (c *Call) end() {
	if c.err != nil && c.witness != nil {
		c.witness.Rejected(c.err)
	}
	c.release()
}

// release wakes those who wait for the call.
func (c *Call) release() {
	g := c.group
	c.ended.Store(true)
	if g != nil && g.left.Add(-1) == 0 {
		close(g.done)
	}
}

func (c *Call) fail(err error) {
	c.err = err
	c.release()
}

// Command returns a call of a plain command on key.
func Command(key string, args ...any) *Call {
	return &Call{key: key, command: command{Cmder: redis.NewCmd(context.Background(), args...)}}
}

// Fields returns a call that reads three fields of a hash; see [Call.Texts]. Most
// calls are of this kind, so it makes them in one allocation.
func Fields(key string, fields [3]any) *Call {
	c := new(struct {
		Call
		hmget redis.StringSliceCmd
		words [5]any
	})
	c.key = key
	c.words = [...]any{"hmget", key, fields[0], fields[1], fields[2]}
	c.hmget = *redis.NewStringSliceCmd(context.Background(), c.words[:]...)
	c.command.Cmder = &c.hmget
	return &c.Call
}

// Timed asks for the server's time along with the reply; see Anchor.
func (c *Call) Timed() *Call {
	c.timed = true
	return c
}

// Urgent lets the call pass a backlog. It is for what keeps a promise: a write, or the
// upkeep of a lease.
func (c *Call) Urgent() *Call {
	c.urgent = true
	return c
}

// Expecting says that the reply may be large. The estimate limits how many such
// calls share a pipeline, and learns from the replies to Fields.
func (c *Call) Expecting(size *SizeEstimate) *Call {
	c.replySize = size
	return c
}

// A Witness is told when Redis answers a call with an error, though nobody may be waiting
// for the call. It is not told of an outage. It runs before the call ends, and must be quick.
type Witness interface{ Rejected(err error) }

// Witnessed gives the call a witness.
func (c *Call) Witnessed(w Witness) *Call {
	c.witness = w
	return c
}

// requestSize is about how many bytes the call puts on the wire.
func (c *Call) requestSize() int {
	args := c.args
	if c.batch == nil {
		args = c.command.Args()
	}
	n := 4 * len(c.key)
	for _, arg := range args {
		if b, ok := arg.([]byte); ok {
			n += len(b)
		}
	}
	return n
}

// Wait waits for the call to end, and reports false if cancel is closed first.
func (c *Call) Wait(cancel <-chan struct{}) bool {
	switch {
	case c.ended.Load():
	case cancel == nil:
		<-c.group.done
	default:
		select {
		case <-c.group.done:
		case <-cancel:
		}
	}
	return c.ended.Load()
}

// Result waits for the call to end and returns its reply. After an error of the
// network or a timeout, the command may have run, or may yet run.
func (c *Call) Result() (any, error) {
	c.Wait(nil)
	return c.result, c.err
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
	return listOf(result, n)
}

// Texts is Result for a call from Fields. A missing field is an empty string.
func (c *Call) Texts() ([3]string, error) {
	if err := c.Err(); err != nil {
		return [3]string{}, err
	}
	texts := c.command.texts()
	if len(texts) != 3 {
		return [3]string{}, fmt.Errorf("redis replied with %d fields where 3 are expected", len(texts))
	}
	return [3]string(texts), nil
}

// Anchor ties the server's clock to ours. It is valid once the call has succeeded.
// Its Redis time is set only for a Timed call and for a call of a batch script.
func (c *Call) Anchor() clock.Anchor { return c.anchor }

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

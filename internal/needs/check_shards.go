package needs

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/pipe"
)

// sampleTags is how many hash tags are tried to reach every shard. Of 32 shards, one is
// missed about once in a hundred set-ups.
const sampleTags = 256

// checkCoverage looks for slots of a Cluster that have no master.
func (s Subject) checkCoverage() Findings {
	for tag := range sampleTags {
		if s.Pipe.Shard(s.key(tag)) == nil {
			return Findings{Problems: []*Problem{{
				Cause: "some slots of the Cluster have no master", Remedy: "bring back the failed node, or give its slots to another",
			}}}
		}
	}
	return Findings{}
}

var (
	runIDScript = pipe.NewScript(`return runID() or ''`)
	emptyScript = pipe.NewScript(`return 0`)
)

// checkHiddenShards counts the shards behind one address; see Report.HiddenShards.
func (s Subject) checkHiddenShards(shard *pipe.Shard) (n int, f Findings) {
	calls := []*pipe.Call{emptyScript.CallKeys([]string{s.key(spreadTags[0]), s.key(spreadTags[len(spreadTags)-1])})}
	for tag := range sampleTags {
		calls = append(calls, runIDScript.Call(s.key(tag)))
	}
	shard.Probe(calls...)
	servers := make(map[any]bool)
	for _, call := range calls[1:] {
		if id, err := call.Result(); err != nil {
			f.Problems = []*Problem{s.explainFailure(err)}
		} else if id != "" {
			servers[id] = true
		}
	}
	switch {
	case len(f.Problems) > 0:
		return 0, f
	case len(servers) == 0 && redis.HasErrorPrefix(calls[0].Err(), "CROSSSLOT"):
		return SomeShards, f
	}
	return len(servers), f
}

var publishScript = pipe.NewScript(`return redis.call('PUBLISH', ARGV[1], ARGV[2])`)

// checkPubSub subscribes on the shard, and waits for a message from a script on each shard.
func (s Subject) checkPubSub(ctx context.Context, shard *pipe.Shard, shardTags map[*pipe.Shard]int) *Problem {
	waiting, cancel := context.WithTimeout(ctx, s.Pipe.Timeout())
	defer cancel()
	channel := s.channel() + ":" + strconv.Itoa(shardTags[shard])
	pubsub := shard.Subscribe(waiting, channel)
	closePubSub := sync.OnceValue(pubsub.Close)
	defer closePubSub() //nolint:errcheck // The connection is of no more use.
	defer context.AfterFunc(waiting, func() { _ = closePubSub() })()
	if _, err := pubsub.Receive(waiting); err != nil {
		if p := s.ExplainSubscription(ctx, shard, err); p != nil {
			return p
		}
		if k := kindOfError(err); k == full || k == passing {
			return s.explainFailure(err)
		}
		return &Problem{Cause: "a subscription is not confirmed", Remedy: pubSubRemedy, Reply: replyOf(err), err: err}
	}

	var calls []*pipe.Call
	for from, tag := range shardTags {
		for _, tag := range s.tagsBehind(tag) {
			calls = append(calls, probe(from, publishScript.Call(s.key(tag), channel, tag)))
		}
	}
	sent := 0
	for _, call := range calls {
		if call.Wait(waiting.Done()) && call.Err() == nil { // the trial of its shard explains a failure
			sent++
		}
	}
	for heard := range sent {
		if _, err := pubsub.Receive(waiting); err != nil {
			return &Problem{
				Cause: "a subscriber does not hear all that scripts publish", Remedy: pubSubRemedy,
				Reply: fmt.Sprintf("%d of %d messages arrived", heard, sent), err: err,
			}
		}
	}
	return nil
}

const pubSubRemedy = "connect to Redis itself, or through a proxy that carries pub/sub between all of its shards"

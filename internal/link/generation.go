package link

import (
	"cmp"
	_ "embed" // for the script
	"fmt"
	"slices"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

//go:embed generation.lua
var generationLua string

var generationScript = pipe.NewScript(generationLua)

// syncGenerations reads each cache's generation from the shards that answered.
// They may still be down to everyone else: a generation comes before any record.
func (l *Link) syncGenerations(answered []beat) (failure error) {
	calls := make(map[*Topic]*pipe.Call)
	byShard := make(map[*pipe.Shard][]*pipe.Call)
	for _, t := range l.allTopics() {
		shard := l.pipe.Shard(t.names.Generation())
		if slices.ContainsFunc(answered, func(b beat) bool { return b.shard == shard }) {
			calls[t] = t.generationCall(false)
			byShard[shard] = append(byShard[shard], calls[t])
		}
	}
	for shard, calls := range byShard {
		shard.Probe(calls...)
	}
	for t, call := range calls {
		if err := t.readGeneration(call); err != nil {
			failure = cmp.Or(failure, fmt.Errorf("reading %s: %w", t.names.Generation(), err))
		}
	}
	return failure
}

func (t *Topic) generationCall(raise bool) *pipe.Call {
	return generationScript.Call(t.names.Generation(), t.generation.Load(), raise, t.names.Channel, t.names.Message(wire.Raised, ""))
}

func (t *Topic) readGeneration(call *pipe.Call) error {
	reply, err := call.Reply(3)
	if err != nil {
		return err
	}
	anchor := clock.Anchor{Local: clock.Now(), Redis: clock.Stamp(reply.Int(1))} // errs late, as a lag should
	t.raisedAt.Store(int64(anchor.Instant(clock.Stamp(reply.Int(2)))))
	t.adopt(reply.Int(0), false)
	return nil
}

// adopt takes a generation that is higher than ours, and clears the listeners.
// The first to be read is no news, unless it was announced.
// The lock makes anyone who sees the new number wait until they are cleared.
func (t *Topic) adopt(generation int64, announced bool) {
	t.adopting.Lock()
	defer t.adopting.Unlock()
	old := t.generation.Load()
	if generation <= old {
		return
	}
	t.generation.Store(generation) // first, so that no flight begun after the clearing has the old one
	if old != 0 || announced {
		t.each(Listener.Cleared)
	}
}

// Generation returns the cache's generation, which is 0 until it has been read.
func (t *Topic) Generation() int64 { return t.generation.Load() }

// RaisedAt returns when the fleet last invalidated the whole cache.
func (t *Topic) RaisedAt() clock.Instant { return clock.Instant(t.raisedAt.Load()) }

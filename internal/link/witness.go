package link

// A writer repeats what Redis has lost, but it may have exited by then, as a job or a command
// does. So the processes that heard its writes repeat them too.

import (
	_ "embed" // for the script
	"maps"
	"slices"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/journal"
	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/pipe"
)

//go:embed claim.lua
var claimLua string

var claimScript = pipe.NewScript(claimLua)

// A testimony is what this process has heard others write to one cache.
type testimony struct {
	ids         map[string]struct{}
	first, last clock.Stamp
	claim       *pipe.Call
}

// repeatHeard defers the others' writes that this process has heard since the given time, as
// a shard may have lost them. Every process has heard much the same, so it first claims them under
// a tag of that shard, and leaves those of a cache to another process that has claimed as much.
func (l *Link) repeatHeard(shard *pipe.Shard, tag int, since clock.Instant) {
	heard := make(map[*Topic]*testimony)
	l.journals.Heard(since.Add(-pending.RepeatMargin), func(e journal.Entry, at clock.Stamp) {
		t := l.topic(e.Cache)
		if t == nil || e.Kind != journal.Written || e.Sender == l.names.Process {
			return
		}
		if heard[t] == nil {
			heard[t] = &testimony{ids: make(map[string]struct{}), first: at}
		}
		w := heard[t]
		w.first, w.last = min(w.first, at), max(w.last, at)
		for _, id := range e.Items {
			w.ids[id] = struct{}{}
		}
	})

	var claims []*pipe.Call
	for t, w := range heard {
		w.claim = claimScript.Call(t.names.Claim(tag), int64(w.first), int64(w.last))
		claims = append(claims, w.claim)
	}
	for chunk := range slices.Chunk(claims, writesAtOnce) {
		shard.Probe(chunk...)
	}
	for t, w := range heard {
		ids := slices.Collect(maps.Keys(w.ids))
		if reply, err := w.claim.Reply(1); err != nil || reply.Int(0) == 1 {
			t.Defer(ids...)
		}
		for _, id := range ids {
			t.written(id) // a read may have fetched the old value before the loss was noticed
		}
	}
}

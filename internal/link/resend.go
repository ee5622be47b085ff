package link

import (
	"slices"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/pipe"
)

// sendFor is how long a round goes on sending deferred writes. A long backlog is sent
// over many rounds, so that the heartbeats between them still notice a broken link.
const sendFor = beatEvery / 2

// repeat defers again the writes to shard that were acknowledged after since.
//
// began is when levee's data on the shard began. The shard cannot hold a value from
// before then, so it has no need of an earlier write, with one exception: a write less
// than ReplicaLag earlier left a note in its record that later loads must still find.
func (t *Topic) repeat(shard *pipe.Shard, since, began clock.Instant) {
	since = max(since, began.Add(-time.Duration(t.lag.Load())))
	all := t.holdsFilter(shard)
	ids, complete := t.pending.Repeat(since, func(id string) bool {
		return all || t.link.pipe.Shard(t.names.Record(id)) == shard
	})
	if !complete {
		t.link.log.Warn("levee: redis may have lost more writes than this process remembers; invalidating the whole cache",
			"cache", t.names.Name)
		t.each(Listener.Cleared)
	}
	for _, id := range ids {
		t.written(id) // a read may have fetched the old value before the loss was noticed
	}
}

// sendDeferred reports whether it stopped only because its time was up.
func (l *Link) sendDeferred() (more bool) {
	until := clock.Now().Add(sendFor)
	for _, t := range l.allTopics() {
		if t.pending.Len() > 0 {
			more = t.sendDeferred(until) || more
		}
	}
	return more
}

// sendDeferred sends what is deferred, as far as its shards are up. It sends some even
// if the time is up already, so that no cache waits behind another's backlog.
func (t *Topic) sendDeferred(until clock.Instant) (more bool) {
	ctx, p := t.link.ctx, t.link.pipe
	filterUp := !t.mayHaveFilter() || p.Up(t.names.FilterKeys[0])
	all, writes := t.pending.ToSend(pending.MaxDeferred, func(id string) bool { return filterUp && p.Up(t.names.Record(id)) })
	if all != 0 && t.raise(ctx) == nil {
		t.pending.SentAll(all)
	}

	sent := 0
	for chunk := range slices.Chunk(writes, writesAtOnce) {
		ids := make([]string, len(chunk))
		for i, write := range chunk {
			ids[i] = write.ID
		}
		for i, err := range t.send(ctx, ids, t.invalidation) {
			if err == nil {
				t.pending.Sent(chunk[i])
				sent++
			}
		}
		if clock.Now() >= until {
			return sent > 0 && t.pending.Len() > 0
		}
	}
	return false
}

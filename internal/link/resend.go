package link

import (
	"slices"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/journal"
	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/remote"
)

// sendFor is how long one cache's backlog is sent before the others get their turn.
const sendFor = 500 * time.Millisecond

// repeatOn defers again the writes to shard that were acknowledged after since.
//
// began is when levee's data on the shard began. The shard cannot hold a value from
// before then, so it has no need of an earlier write, with one exception: later loads
// must still learn of a write less than ReplicaLag earlier.
func (t *Topic) repeatOn(shard *pipe.Shard, since, began clock.Instant) {
	t.repeat(max(since, began.Add(-time.Duration(t.lag.Load()))), t.concerns(shard))
}

// concerns returns a function that reports whether a write of a key changes anything on shard.
func (t *Topic) concerns(shard *pipe.Shard) func(id string) bool {
	all := t.holdsFilter(shard) || t.link.journals.Main().Shard() == shard
	return func(id string) bool { return all || t.link.pipe.Shard(t.names.Record(id)) == shard }
}

// repeat defers again the writes that were acknowledged after since, if their keys pass.
func (t *Topic) repeat(since clock.Instant, pass func(id string) bool) {
	ids, complete := t.pending.Repeat(since, pass)
	if !complete {
		t.link.log.Warn("levee: redis may have lost more writes than this process remembers; invalidating the whole cache",
			"cache", t.names.Name)
		t.each(Listener.Cleared)
	}
	for _, id := range ids {
		t.written(id) // a read may have fetched the old value before the loss was noticed
	}
}

// wakeResender has the deferred writes tried soon.
func (l *Link) wakeResender() {
	select {
	case l.resends <- struct{}{}:
	default:
	}
}

// resend sends deferred writes until the link is closed. It has a goroutine to itself, so
// that no backlog holds up the heartbeat.
func (l *Link) resend() {
	for {
		select {
		case <-l.resends:
		case <-l.ctx.Done():
			return
		}
		for l.Deferred() > 0 && l.ctx.Err() == nil {
			progress := false
			for _, t := range l.allTopics() {
				progress = t.pending.Len() > 0 && t.sendDeferred() || progress
			}
			l.wakeWaiters()
			if !progress {
				select {
				case <-time.After(retryEvery):
				case <-l.nextChange():
				case <-l.ctx.Done():
				}
			}
		}
	}
}

// sendDeferred sends what is deferred, as far as its shards are up, and reports whether any arrived.
func (t *Topic) sendDeferred() (progress bool) {
	ctx, p, until := t.link.ctx, t.link.pipe, clock.Now().Add(sendFor)
	if !slices.ContainsFunc(t.link.journals.All(), (*journal.Journal).Up) {
		return false
	}
	filterUp := !t.mayHaveFilter() || p.Up(t.names.FilterKeys[0])
	all, writes := t.pending.ToSend(pending.MaxDeferred, func(id string) bool { return filterUp && p.Up(t.names.Record(id)) })
	if all != 0 && t.raise(ctx) == nil {
		t.pending.SentAll(all)
		progress = true
	}

	for chunk := range slices.Chunk(writes, writesAtOnce) {
		ids := make([]string, len(chunk))
		for i, write := range chunk {
			ids[i] = write.ID
		}
		for i, o := range t.send(ctx, ids, remote.Remains{}) {
			if o.Err == nil {
				t.pending.Sent(chunk[i])
				progress = true
			}
		}
		if clock.Now() >= until {
			break
		}
	}
	return progress
}

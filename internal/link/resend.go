package link

import (
	"cmp"
	"slices"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/journal"
	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/write"
)

// sendFor is how long one cache's backlog is sent before the others get their turn.
const sendFor = 500 * time.Millisecond

// repeat defers again the writes that were acknowledged after since.
//
// It takes those of every shard, whichever has lost some. A write also goes to a filter and a
// journal, and while a slot migrates, its records are not all on the shard that owns it.
func (t *Topic) repeat(since clock.Instant) {
	ids, complete := t.pending.Repeat(since)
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
			began, progress := clock.Now(), false
			for _, t := range l.topicsByLastCall() {
				progress = t.pending.Len() > 0 && t.sendDeferred() || progress
			}
			l.wakeWaiters()
			if !progress {
				l.rest(clock.Now().Sub(began))
			}
		}
	}
}

// topicsByLastCall puts the topics in the order in which the program last wrote to them. One
// that invalidates a cache, and then another that is built on it, needs them to arrive so.
func (l *Link) topicsByLastCall() []*Topic {
	topics, calledAt := l.allTopics(), make(map[*Topic]uint64)
	for _, t := range topics {
		calledAt[t] = t.lastCall.Load()
	}
	slices.SortFunc(topics, func(a, b *Topic) int { return cmp.Compare(calledAt[a], calledAt[b]) })
	return topics
}

// rest waits after a try at the deferred writes that took the given time, and in which none arrived.
func (l *Link) rest(took time.Duration) {
	pause, change := retryEvery, l.nextChange()
	if l.pipe.AllUp() && 4*took > retryEvery {
		// A dead shard behind a proxy fails its calls one by one, and they must not crowd out the others.
		pause, change = min(4*took, beatEvery), nil
	}
	select {
	case <-time.After(pause):
	case <-change:
	case <-l.ctx.Done():
	}
}

// sendDeferred sends what is deferred, as far as its shards are up, and reports whether any arrived.
func (t *Topic) sendDeferred() (progress bool) {
	ctx, p, until := t.link.ctx, t.link.pipe, clock.Now().Add(sendFor)
	if !slices.ContainsFunc(t.link.journals.All(), (*journal.Journal).Up) {
		return false
	}
	filterUp := !t.mayHaveFilter() || p.Up(t.names.FilterKeys[0])
	all, writes := t.pending.ToSend(pending.MaxDeferred, func(id string) bool { return filterUp && p.Up(t.writtenKey(id)) })
	if all != 0 && t.raise(ctx) == nil {
		t.pending.SentAll(all)
		progress = true
	}

	for chunk := range slices.Chunk(writes, writesAtOnce) {
		ids := make([]string, len(chunk))
		for i, w := range chunk {
			ids[i] = w.ID
		}
		for i, o := range t.send(ctx, write.Request{IDs: ids, Deferred: true}) {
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

package link

import (
	"cmp"
	"context"
	_ "embed" // for the script
	"fmt"
	"slices"
	"strconv"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/journal"
	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

//go:embed generation.lua
var generationLua string

var generationScript = pipe.NewScript(generationLua)

// dueTopics returns the topics whose keys in Redis a round looks at.
//
// The journals bring each new generation, so a topic is due only if something may have been
// missed, or if it is in use: a server that evicts what is cold must not take the generation
// before the records. One more takes its turn, so that no key expires. That makes an idle
// process's cost the same for any number of caches.
func (l *Link) dueTopics() (due []*Topic) {
	now := clock.Now()
	all := l.broke || l.format1Since(now)
	var longestIdle *Topic
	for _, t := range l.allTopics() {
		if t.inUse.Swap(false) || all || t.inDoubt() {
			due = append(due, t)
		} else if longestIdle == nil || t.lookedAt < longestIdle.lookedAt {
			longestIdle = t
		}
	}
	if longestIdle != nil {
		due = append(due, longestIdle)
	}
	for _, t := range due {
		t.lookedAt = now
	}
	return due
}

// inDoubt reports whether the generation has not been read since the link last lost writes.
func (t *Topic) inDoubt() bool { return t.lossesSeen.Load() != t.link.losses.Load() }

// syncGenerations reads the topics' generations from the shards that answered. They may
// still be down to everyone else: a generation comes before any record.
func (l *Link) syncGenerations(topics []*Topic, answered []beat, journalsWhole bool) (failure error) {
	losses := l.losses.Load()
	calls := make(map[*Topic]*pipe.Call)
	byShard := make(map[*pipe.Shard][]*pipe.Call)
	for _, t := range topics {
		shard := l.pipe.Shard(t.names.Generation())
		if slices.ContainsFunc(answered, func(b beat) bool { return b.shard == shard }) {
			calls[t] = t.generationCall(journalsWhole && !t.inDoubt(), false)
			byShard[shard] = append(byShard[shard], calls[t])
		}
	}
	for shard, calls := range byShard {
		for chunk := range slices.Chunk(calls, writesAtOnce) {
			shard.Probe(chunk...)
		}
	}
	for t, call := range calls {
		_, news, err := t.readGeneration(call)
		if err != nil {
			t.inUse.Store(true)
			failure = cmp.Or(failure, fmt.Errorf("reading %s: %w", t.names.Generation(), err))
			continue
		}
		t.lossesSeen.Store(losses)
		if news != "" && t.unannounced != journal.Raised {
			t.unannounced = news
		}
	}
	return failure
}

func (t *Topic) generationCall(sure, raise bool) *pipe.Call {
	return generationScript.Call(t.names.Generation(), t.generation.Load(), t.raisedStamp.Load(), sure, raise)
}

// readGeneration adopts the reply's generation. news is what the fleet has to be told of it.
func (t *Topic) readGeneration(call *pipe.Call) (generation int64, news journal.Kind, _ error) {
	reply, err := call.Reply(4)
	if err != nil {
		return 0, "", err
	}
	generation, raised := reply.Int(0), reply.Int(2)
	if raised != 0 {
		anchor := clock.Anchor{Local: clock.Now(), Redis: clock.Stamp(reply.Int(1))} // errs late, as a lag should
		t.raisedAt.Store(int64(anchor.Instant(clock.Stamp(raised))))
		t.raisedStamp.Store(raised)
	}
	t.adopt(generation, raised != 0, false)
	return generation, journal.Kind(reply.Text(3)), nil
}

// adopt takes a generation, if it is higher than ours. One that was raised by InvalidateAll
// clears the listeners. The first to be read is no news until it is announced, which
// may come just after, when the listeners already hold copies from before it.
// The lock makes anyone who sees the new number wait until they are cleared.
func (t *Topic) adopt(generation int64, raised, announced bool) {
	t.adopting.Lock()
	defer t.adopting.Unlock()
	old := t.generation.Load()
	t.generation.Store(max(old, generation)) // first, so that no flight begun after the clearing has the old one
	switch {
	case old == 0 && (!raised || !announced):
		t.firstGeneration = generation
	case raised && generation > t.clearedUpTo && (announced || generation > t.firstGeneration):
		t.clearedUpTo = generation
		t.each(Listener.Cleared)
	case generation > old && t.inDoubt():
		// It replaces one that was lost, and that may have been a raise that we missed.
		t.each(Listener.Missed)
	}
}

// InvalidateAll raises the generation. An error means that this is deferred.
func (t *Topic) InvalidateAll(ctx context.Context) error {
	t.lastCall.Store(t.link.calls.Add(1))
	t.awaitReady(ctx)
	before := t.generation.Load()
	err := t.raise(ctx)
	if err != nil {
		t.pending.DeferAll()
		t.link.wakeResender()
	}
	if err != nil || before == 0 { // otherwise adopt has done it
		t.each(Listener.Cleared)
	}
	return err
}

func (t *Topic) raise(ctx context.Context) error {
	t.lastWrite.Store(int64(clock.Now()))
	call := t.link.pipe.Do(t.generationCall(false, true).Urgent())
	if !call.Wait(ctx.Done()) {
		return ctx.Err()
	}
	generation, _, err := t.readGeneration(call)
	if err == nil {
		_, err = t.announce(journal.Raised, generation).Wait(ctx)
		t.lastRaise.Store(int64(clock.Now()))
	}
	return err
}

func (t *Topic) announce(kind journal.Kind, generation int64) *journal.Appending {
	return t.link.journals.Append(journal.Entry{
		Kind: kind, Sender: t.names.Process, Cache: t.names.Name, Items: []string{strconv.FormatInt(generation, 10)},
	})
}

// announceAgain repeats the entry of an InvalidateAll, if there has been one since the given time.
func (t *Topic) announceAgain(since clock.Instant) {
	if clock.Instant(t.lastRaise.Load()).Add(pending.RepeatMargin) >= since {
		t.unannounced = journal.Raised
	}
}

// announceGenerations tells the fleet of the generations that this process has repaired.
// What fails is tried again in the next round.
func (l *Link) announceGenerations() {
	appends := make(map[*Topic]*journal.Appending)
	for _, t := range l.allTopics() {
		if t.unannounced != "" {
			appends[t] = t.announce(t.unannounced, t.generation.Load())
		}
	}
	for t, a := range appends {
		if _, err := a.Wait(l.ctx); err == nil {
			t.unannounced = ""
		}
	}
}

// ConfirmGeneration asks for the generation, as the message of an InvalidateAll may still be on the
// way. The function that it returns waits until that has been applied, or Redis has failed.
func (t *Topic) ConfirmGeneration() (wait func(cancel <-chan struct{})) {
	key := t.names.Generation()
	call := t.link.pipe.Do(pipe.Command(key, "get", key))
	return func(cancel <-chan struct{}) {
		if !call.Wait(cancel) {
			return
		}
		stored, _ := call.Result()
		text, _ := stored.(string)
		if generation, raised := wire.ParseGeneration(text); generation == 0 {
			t.link.journals.CatchUp()(cancel) // they have what an evicted generation had
		} else if generation > t.Generation() {
			t.hearGeneration(strconv.FormatInt(generation, 10), raised)
		}
	}
}

// Generation returns the cache's generation, which is 0 until it has been read.
func (t *Topic) Generation() int64 { return t.generation.Load() }

// RaisedAt returns when the fleet last invalidated the whole cache, as far as its generation says.
func (t *Topic) RaisedAt() clock.Instant { return clock.Instant(t.raisedAt.Load()) }

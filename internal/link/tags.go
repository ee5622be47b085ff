package link

// Tags travel as the keys of a topic of their own, so they are deferred, repeated and
// witnessed like any write. Only the first step of the write differs: in place of emptying a
// record, it has the log of tags give out a number.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/journal"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/tags"
	"github.com/levee/levee/internal/write"
)

// Tags is what a link knows of the fleet's tags. It costs Redis nothing until it is used.
type Tags struct {
	link *Link
	log  tags.Log

	attach   func() *Topic
	topic    atomic.Pointer[Topic] // nil until a tag has been written or followed
	followed atomic.Bool           // the rounds read the log
	current  atomic.Bool           // and the last one has succeeded
}

func newTags(l *Link, limit int) *Tags {
	g := &Tags{link: l, log: tags.Log{Key: l.names.TagLog(), Table: tags.NewTable(limit)}}
	g.attach = sync.OnceValue(func() *Topic {
		t := l.Attach(l.names.Tags(), 0, false, tagListener{table: g.log.Table})
		t.noteFilter(false)
		g.topic.Store(t)
		g.log.Table.Clear(0) // a running load has heard of no tag so far
		return t
	})
	return g
}

// Tags returns the link's tags.
func (l *Link) Tags() *Tags { return l.tagLog }

// A tagListener applies the writes of the tags' topic. It need not know of missed ones, as
// each cache then has its own copies checked.
type tagListener struct {
	deaf
	table *tags.Table
}

func (l tagListener) Written(item string) { l.table.Hear(item) }

func (l tagListener) Cleared() { l.table.Clear(clock.Now()) }

// Table returns this process's view of the tags.
func (g *Tags) Table() *tags.Table { return g.log.Table }

// Follow has the table kept in step with the fleet from now on.
func (g *Tags) Follow() {
	if !g.followed.Load() {
		g.attach()
		g.followed.Store(true)
		g.link.kick()
	}
}

// synced reports whether records can be judged by their tags, or nobody has asked for that.
func (g *Tags) synced() bool {
	return !g.followed.Load() || g.current.Load() && g.topic.Load().Generation() != 0
}

// Start returns the moment before a load.
func (g *Tags) Start() tags.Start {
	start := tags.Start{Tick: tags.Now()}
	if g.followed.Load() {
		start.Stamp = tags.Stamp{Generation: g.topic.Load().Generation(), Number: g.Table().Highest()}
	}
	return start
}

// Accept returns the tags of a record, or nil if any may have been invalidated since its stamp.
func (g *Tags) Accept(names []string, stamp tags.Stamp) *tags.Set {
	g.Follow()
	t := g.topic.Load()
	set := g.Table().Stored(names, stamp, t)
	if generation, ok := t.Readable(""); !ok || stamp.Generation < generation || !g.current.Load() {
		return nil
	}
	return set
}

// ClearedAt returns when any process last invalidated every tag.
func (g *Tags) ClearedAt() clock.Instant { return g.attach().RaisedAt() }

// Invalidate invalidates the tags with the given ids. An error means that some are deferred.
func (g *Tags) Invalidate(ctx context.Context, ids []string) error {
	return g.attach().Invalidate(ctx, ids)
}

// InvalidateAll invalidates every tag. An error means that this is deferred.
func (g *Tags) InvalidateAll(ctx context.Context) error { return g.attach().InvalidateAll(ctx) }

// Confirm asks for every invalidation up to now. The function that it returns waits, and
// reports whether the table has them all.
func (g *Tags) Confirm() (wait func(cancel <-chan struct{}) bool) {
	if !g.followed.Load() {
		return func(<-chan struct{}) bool { return false }
	}
	r := g.log.Read()
	g.link.pipe.Send(r.Call)
	return func(cancel <-chan struct{}) bool {
		return g.readToEnd(r, cancel, func(call *pipe.Call) { g.link.pipe.Send(call) }) == nil
	}
}

// sync reads the log in a round. Its shard may still be down to everyone else, as no
// record must be judged by what was known before a break.
func (g *Tags) sync(answered []beat) error {
	if !g.followed.Load() {
		return nil
	}
	shard := g.link.pipe.Shard(g.log.Key)
	if !slices.ContainsFunc(answered, func(b beat) bool { return b.shard == shard }) {
		g.current.Store(false)
		return nil // the shard's own failure is the one to report
	}
	r := g.log.Read()
	shard.Probe(r.Call)
	err := g.readToEnd(r, nil, func(call *pipe.Call) { shard.Probe(call) })
	if g.current.Store(err == nil); err != nil {
		return fmt.Errorf("reading %s: %w", g.log.Key, err)
	}
	return nil
}

var errDamagedLog = errors.New("it has a number that is not whole")

// readToEnd applies a reading that has been sent, and then sends for any further pages.
func (g *Tags) readToEnd(r tags.Reading, cancel <-chan struct{}, send func(*pipe.Call)) error {
	var before, end int64
	for r.Call.Wait(cancel) {
		reached, last, err := r.Apply()
		// Later pages may show a later end, and a busy fleet would never let us reach that.
		if end = cmp.Or(end, last); err != nil || reached >= min(end, last) {
			return err
		}
		if reached == before {
			return errDamagedLog
		}
		before, r = reached, g.log.Read()
		send(r.Call)
	}
	return context.Canceled
}

// tagsPerEntry is the most tags in one script and one entry of a journal.
const tagsPerEntry = 256

// write numbers the tags in the log and then tells the fleet. A tag that has got no number is
// announced all the same at its first try, as the other processes' copies are out of date.
func (g *Tags) write(ctx context.Context, r write.Request) []write.Outcome {
	ids := make([]string, len(r.IDs))
	for i, item := range r.IDs {
		ids[i] = tags.IDOf(item) // a witness repeats what it has heard, number and all
	}
	chunks := slices.Collect(slices.Chunk(ids, tagsPerEntry))
	calls := make([]*pipe.Call, len(chunks))
	for i, chunk := range chunks {
		calls[i] = g.log.Write(chunk)
	}
	g.link.pipe.Send(calls...)

	failures, appends := make([]error, len(chunks)), make([]*journal.Appending, len(chunks))
	for i, chunk := range chunks {
		var items []string
		if calls[i].Wait(ctx.Done()) {
			items, failures[i] = tags.Written(calls[i], chunk)
		} else {
			failures[i] = ctx.Err()
		}
		for _, item := range items {
			g.Table().Hear(item)
		}
		if failures[i] != nil && !r.Deferred {
			items = chunk
		}
		if len(items) > 0 {
			appends[i] = g.link.journals.Append(r.Entry(items))
		}
	}

	outcomes := make([]write.Outcome, 0, len(ids))
	for i, chunk := range chunks {
		if appends[i] != nil {
			_, err := appends[i].Wait(ctx)
			failures[i] = cmp.Or(failures[i], err)
		}
		outcomes = append(outcomes, slices.Repeat([]write.Outcome{{Err: failures[i]}}, len(chunk))...)
	}
	return outcomes
}

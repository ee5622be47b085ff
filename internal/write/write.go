// Package write carries writes of keys to Redis. A write empties each key's record, adds
// the key to the cache's filter, and appends it to a journal.
//
// The entry must not come before the other two. A process that heard of it early would
// fetch the old value again, or download a filter that lacks the key.
package write

import (
	"cmp"
	"context"
	_ "embed" // for the script
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/filter"
	"github.com/levee/levee/internal/journal"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/remote"
	"github.com/levee/levee/internal/wire"
)

//go:embed write.lua
var writeLua string

// Lua makes each function anew in each run, so those of other packages go where they are needed.
var writeScript = pipe.NewScript(journal.AppendLua +
	strings.NewReplacer("-- include remote.EmptyLua", remote.EmptyLua, "-- include filter.AddLua", filter.AddLua).Replace(writeLua))

// keysPerEntry is the most keys in one script and one entry. Redis serves nobody else
// during a script, and with a filter this many take it about two milliseconds.
const keysPerEntry = 128

// clockStep is the coarsest step in which a script sees the server's time.
const clockStep = time.Millisecond

// A Writer makes the writes of one Store.
type Writer struct {
	Pipe     *pipe.Pipe
	Journals *journal.Set
	// OneKeyspace is set while one script is known to reach any keys.
	OneKeyspace atomic.Bool
}

// A Request is a write of some keys of one cache. An id is the text of a cache key.
type Request struct {
	Names wire.Cache
	IDs   []string
	Leave remote.Remains
	// Deferred says that the write is being tried again, as it may be many times. A key is then
	// announced only if its record has been emptied.
	Deferred bool
}

// An Outcome is what became of the write of one key.
type Outcome struct {
	// Err is nil if the record has been emptied, and the fleet told.
	Err error
	// FilterErr is nil if the key is in the cache's filter, or there is none. HasFilter says which.
	FilterErr error
	HasFilter bool
	// Anchor is the time at which the record was emptied.
	Anchor clock.Anchor
}

// Write returns the outcome for each key, at the latest when ctx ends.
func (w *Writer) Write(ctx context.Context, r Request) []Outcome {
	if w.OneKeyspace.Load() {
		outcomes := w.inOneStep(ctx, r)
		if !slices.ContainsFunc(outcomes, func(o Outcome) bool { return redis.HasErrorPrefix(o.Err, "CROSSSLOT") }) {
			return outcomes
		}
		w.OneKeyspace.Store(false) // the server has been split into shards while we were connected
	}
	outcomes, overlapped := w.inTwoSteps(ctx, r)
	if overlapped {
		outcomes, _ = w.inTwoSteps(ctx, r)
	}
	return outcomes
}

// Entry returns the journal's entry for some of the request's keys.
func (r Request) Entry(ids []string) journal.Entry {
	return journal.Entry{Kind: journal.Written, Sender: r.Names.Process, Cache: r.Names.Name, Items: ids}
}

func (w *Writer) inOneStep(ctx context.Context, r Request) []Outcome {
	j, chunks := w.Journals.Main(), slices.Collect(slices.Chunk(r.IDs, keysPerEntry))
	calls := make([]*pipe.Call, len(chunks))
	for i, ids := range chunks {
		keys, args := j.Arguments(r.Entry(ids))
		keys = append(slices.Grow(keys, 2+len(ids)), r.Names.FilterKeys[:2]...)
		for _, id := range ids {
			keys = append(keys, r.Names.Record(id))
		}
		calls[i] = writeScript.CallKeys(keys, slices.Concat(args, []any{filter.Digests(ids)}, r.Leave.Arguments())...).Urgent()
	}
	w.Pipe.Send(calls...)

	outcomes := make([]Outcome, 0, len(r.IDs))
	for i, call := range calls {
		reply, err := pipe.Reply(nil), await(ctx, call)
		if err == nil {
			reply, err = call.Reply(5)
		}
		o := Outcome{Err: err, FilterErr: err}
		if err == nil {
			j.Appended(reply)
			o.HasFilter, o.Anchor = reply.Int(4) == 1, clock.Anchor{Local: call.Anchor().Local, Redis: clock.Stamp(reply.Int(0))}
		}
		for range chunks[i] {
			outcomes = append(outcomes, o)
		}
	}
	return outcomes
}

// inTwoSteps is for keys that may be on different shards. A key is announced even if its
// record's shard is down, as the other processes' copies are out of date all the same.
//
// Between the steps, a load can take a lease, find no entry, and so trust a replica that
// lacks the write. overlapped says that this may have happened. Making the write once more
// removes what that load has stored, and any later load finds the first entry.
func (w *Writer) inTwoSteps(ctx context.Context, r Request) (outcomes []Outcome, overlapped bool) {
	began, chunks := clock.Now(), slices.Collect(slices.Chunk(r.IDs, keysPerEntry))
	records := make([]*pipe.Call, len(r.IDs))
	for i, id := range r.IDs {
		records[i] = remote.Empty(r.Names, id, r.Leave).Urgent()
	}
	w.Pipe.Send(records...)
	store, adds := filter.Store{Pipe: w.Pipe, Names: r.Names}, make([]filter.Adding, len(chunks))
	for i, ids := range chunks {
		adds[i] = store.Add(ids)
	}

	outcomes = make([]Outcome, 0, len(r.IDs))
	appends := make([]*journal.Appending, len(chunks))
	for i, ids := range chunks {
		var o Outcome
		o.HasFilter, o.FilterErr = adds[i].Wait(ctx)
		announced := make([]string, 0, len(ids))
		for _, id := range ids {
			call := records[len(outcomes)]
			if o.Err = await(ctx, call); o.Err == nil {
				o.Anchor = call.Anchor()
			}
			if o.Err == nil || !r.Deferred {
				announced = append(announced, id)
			}
			outcomes = append(outcomes, o)
		}
		if len(announced) > 0 {
			appends[i] = w.Journals.Append(r.Entry(announced))
		}
	}

	for i, ids := range chunks {
		if appends[i] == nil {
			continue
		}
		receipt, err := appends[i].Wait(ctx)
		overlapped = overlapped || err == nil && receipt.SinceConfirm(r.Names.Name) <= clock.Now().Sub(began)+clockStep
		for k := range ids {
			o := &outcomes[i*keysPerEntry+k]
			o.Err = cmp.Or(o.Err, err)
		}
	}
	return outcomes, overlapped
}

func await(ctx context.Context, c *pipe.Call) error {
	if !c.Wait(ctx.Done()) {
		return ctx.Err()
	}
	return c.Err()
}

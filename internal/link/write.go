package link

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/filter"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/record"
)

const (
	// writesAtOnce keeps a large write from filling the pipe ahead of every read.
	writesAtOnce = 1024
	// repeatMargin is repeated beyond what a mark calls for. Around a failover,
	// two connections of one process can be on different servers for a moment.
	repeatMargin = 2 * time.Second
)

// Invalidate empties the records of ids. An error means that some are deferred.
func (t *Topic) Invalidate(ctx context.Context, ids []string) (err error) {
	for chunk := range slices.Chunk(ids, writesAtOnce) {
		err = cmp.Or(err, t.Write(ctx, chunk, t.invalidation))
	}
	return err
}

func (t *Topic) invalidation(id string) *pipe.Call {
	return record.Invalidate(t.names, id, time.Duration(t.lag.Load()))
}

// Write sends a call that invalidates each id, defers those that are not known to
// have arrived when ctx ends, and then tells each listener, once for each id.
//
// The listeners come last. Were they told first, a read in between could fetch
// the old value from Redis again.
func (t *Topic) Write(ctx context.Context, ids []string, call func(id string) *pipe.Call) (failure error) {
	t.AwaitReady(ctx)
	for i, err := range t.send(ctx, ids, call) {
		if err != nil {
			t.Defer(ids[i])
			failure = cmp.Or(failure, err)
		}
		t.written(ids[i])
	}
	return failure
}

// send returns the outcome of each call, and remembers those that arrived.
//
// Each write also goes to the filter, whether or not this process has one: a
// service that only writes need not know that its readers do.
func (t *Topic) send(ctx context.Context, ids []string, call func(id string) *pipe.Call) []error {
	t.lastWrite.Store(int64(clock.Now()))
	repairs := t.outbox.repairCount()
	calls := make([]*pipe.Call, 0, 2*len(ids))
	for _, id := range ids {
		calls = append(calls, filter.Add(t.names, id, t.filtered.Load()).Urgent(), call(id).Urgent())
	}
	t.link.pipe.Send(calls...)
	errs := make([]error, len(ids))
	for i, id := range ids {
		if errs[i] = cmp.Or(t.addOutcome(ctx, calls[2*i]), outcome(ctx, calls[2*i+1])); errs[i] == nil {
			t.added(id)
			t.outbox.remember(id, repairs)
		}
	}
	return errs
}

// InvalidateAll raises the generation. An error means that this is deferred.
func (t *Topic) InvalidateAll(ctx context.Context) error {
	t.AwaitReady(ctx)
	before := t.generation.Load()
	err := t.raise(ctx)
	if err != nil {
		t.outbox.queueAll()
		t.link.hurry()
	}
	if err != nil || before == 0 { // otherwise adopt has done it
		t.each(Listener.Cleared)
	}
	return err
}

func (t *Topic) raise(ctx context.Context) error {
	t.lastWrite.Store(int64(clock.Now()))
	call := t.link.pipe.Do(t.generationCall(true).Urgent())
	if err := outcome(ctx, call); err != nil {
		return err
	}
	return t.readGeneration(call)
}

// Defer queues an invalidation of id.
func (t *Topic) Defer(id string) {
	t.outbox.queue(id)
	t.link.hurry()
}

// hurry starts a round unless the link is already retrying at its own pace.
func (l *Link) hurry() {
	if l.Linked() && l.pipe.AllUp() {
		l.kick()
	}
}

// repeat queues again the writes to shard that were acknowledged after since.
// One from before the shard's data began can have lost only its note of ReplicaLag.
func (t *Topic) repeat(shard *pipe.Shard, since, began clock.Instant) {
	since = max(since, began.Add(-time.Duration(t.lag.Load())))
	all := t.holdsFilter(shard)
	ids, complete := t.outbox.requeue(since, func(id string) bool {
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

// flush sends what is deferred, as far as its shards are up.
func (t *Topic) flush() {
	ctx := t.link.ctx
	filterUp := !t.mayHaveFilter() || t.link.pipe.Up(t.names.FilterKeys[0])
	all, queued := t.outbox.snapshot(func(id string) bool { return filterUp && t.link.pipe.Up(t.names.Record(id)) })
	if all != 0 && t.raise(ctx) == nil {
		t.outbox.sentAll(all)
	}
	for chunk := range slices.Chunk(queued, writesAtOnce) {
		ids := make([]string, len(chunk))
		for i, q := range chunk {
			ids[i] = q.id
		}
		for i, err := range t.send(ctx, ids, t.invalidation) {
			if err == nil {
				t.outbox.sent(chunk[i])
			}
		}
	}
}

func outcome(ctx context.Context, c *pipe.Call) error {
	if !c.Wait(ctx.Done()) {
		return ctx.Err()
	}
	return c.Err()
}

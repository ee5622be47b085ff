package link

import (
	"cmp"
	"context"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/filter"
	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/remote"
)

const (
	// writesAtOnce keeps a large write from filling the pipe ahead of every read.
	writesAtOnce = 1024
	// maxWrittenLate is how many keys are still dropped from this process one by one
	// once a call is past its deadline. With more, all local copies are dropped at once.
	maxWrittenLate = 1 << 17
)

// Invalidate empties the records of ids. An error means that some are deferred.
func (t *Topic) Invalidate(ctx context.Context, ids []string) (err error) {
	for len(ids) > 0 && ctx.Err() == nil {
		n := min(len(ids), writesAtOnce)
		err, ids = cmp.Or(err, t.Write(ctx, ids[:n], t.invalidation)), ids[n:]
	}
	if len(ids) == 0 {
		return err
	}

	t.lastWrite.Store(int64(clock.Now()))
	t.Defer(ids...)
	if len(ids) > maxWrittenLate {
		t.each(Listener.Cleared)
	} else {
		for _, id := range ids {
			t.written(id)
		}
	}
	return cmp.Or(err, ctx.Err())
}

func (t *Topic) invalidation(id string) *pipe.Call {
	return remote.Invalidate(t.names, id, time.Duration(t.lag.Load()))
}

// Write sends a call that invalidates each id, defers those that are not known to
// have arrived when ctx ends, and then tells each listener, once for each id.
//
// The listeners come last. Were they told first, a read in between could fetch
// the old value from Redis again.
func (t *Topic) Write(ctx context.Context, ids []string, call func(id string) *pipe.Call) (failure error) {
	t.awaitReady(ctx)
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
	repairs := t.pending.Repairs()
	calls := make([]*pipe.Call, 0, 2*len(ids))
	for _, id := range ids {
		calls = append(calls, filter.Add(t.names, id, t.filtered.Load()).Urgent(), call(id).Urgent())
	}
	t.link.pipe.Send(calls...)
	errs := make([]error, len(ids))
	for i, id := range ids {
		if errs[i] = cmp.Or(t.addOutcome(ctx, calls[2*i]), outcome(ctx, calls[2*i+1])); errs[i] == nil {
			t.added(id)
			t.pending.Remember(id, repairs)
		}
	}
	return errs
}

// InvalidateAll raises the generation. An error means that this is deferred.
func (t *Topic) InvalidateAll(ctx context.Context) error {
	t.awaitReady(ctx)
	before := t.generation.Load()
	err := t.raise(ctx)
	if err != nil {
		t.pending.DeferAll()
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

// Defer has an invalidation of each key sent later.
func (t *Topic) Defer(ids ...string) {
	limit := pending.MaxDeferred
	if t.link.pipe.AllUp() {
		limit = pending.MaxBacklog
	}
	t.pending.Defer(limit, ids...)
	t.link.hurry()
}

// hurry starts a round unless the link is already retrying at its own pace.
func (l *Link) hurry() {
	if l.Linked() && l.pipe.AllUp() {
		l.kick()
	}
}

func outcome(ctx context.Context, c *pipe.Call) error {
	if !c.Wait(ctx.Done()) {
		return ctx.Err()
	}
	return c.Err()
}

package link

import (
	"cmp"
	"context"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/remote"
	"github.com/levee/levee/internal/write"
)

const (
	// writesAtOnce keeps a large write from filling the pipe ahead of every read.
	writesAtOnce = 1024
	// maxWrittenLate is how many keys are still dropped from this process one by one
	// once a call is past its deadline. With more, all local copies are dropped at once.
	maxWrittenLate = 1 << 17
)

// Invalidate empties the records of ids. An error means that some are deferred.
func (t *Topic) Invalidate(ctx context.Context, ids []string) (failure error) {
	for len(ids) > 0 && ctx.Err() == nil {
		n := min(len(ids), writesAtOnce)
		_, err := t.write(ctx, ids[:n], remote.Remains{})
		failure, ids = cmp.Or(failure, err), ids[n:]
	}
	if len(ids) == 0 {
		return failure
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
	return cmp.Or(failure, ctx.Err())
}

// WriteAndLease is Invalidate for one key, whose lease it gives to holder in the same step.
// It returns when that was.
func (t *Topic) WriteAndLease(ctx context.Context, id, holder string, leaseTTL time.Duration) (clock.Anchor, error) {
	outcomes, err := t.write(ctx, []string{id}, remote.Remains{Holder: holder, LeaseTTL: leaseTTL})
	return outcomes[0].Anchor, err
}

// write invalidates each id, defers those that are not known to have arrived when ctx
// ends, and then tells each listener, once for each id.
//
// The listeners come last. Were they told first, a read in between could fetch
// the old value from Redis again.
func (t *Topic) write(ctx context.Context, ids []string, leave remote.Remains) (_ []write.Outcome, failure error) {
	t.lastCall.Store(t.link.calls.Add(1))
	t.awaitReady(ctx)
	outcomes := t.send(ctx, write.Request{IDs: ids, Leave: leave})
	for i, o := range outcomes {
		if o.Err != nil {
			t.Defer(ids[i])
			failure = cmp.Or(failure, o.Err)
		}
		t.written(ids[i])
	}
	return outcomes, failure
}

// send returns the outcome for each id, and remembers the writes that arrived. An outcome
// has an error unless its write is complete.
//
// Each write also goes to the filter, whether or not this process has one: a
// service that only writes need not know that its readers do.
func (t *Topic) send(ctx context.Context, r write.Request) []write.Outcome {
	t.lastWrite.Store(int64(clock.Now()))
	repairs := t.pending.Repairs()
	r.Names, r.Leave.Lag = t.names, time.Duration(t.lag.Load())
	carry := t.link.writer.Write
	if t.isTags() {
		carry = t.link.tagLog.write
	}
	outcomes := carry(ctx, r)
	for i, id := range r.IDs {
		o := &outcomes[i]
		if o.FilterErr == nil {
			t.noteFilter(o.HasFilter)
		} else if t.mayHaveFilter() {
			o.Err = cmp.Or(o.Err, o.FilterErr)
		}
		if o.Err == nil {
			t.added(id)
			t.pending.Remember(id, repairs)
		}
	}
	return outcomes
}

// writtenKey returns the key in Redis that a write of id changes.
func (t *Topic) writtenKey(id string) string {
	if t.isTags() {
		return t.names.TagLog()
	}
	return t.names.Record(id)
}

// Defer has an invalidation of each key sent later.
func (t *Topic) Defer(ids ...string) {
	limit := pending.MaxDeferred
	if t.link.pipe.AllUp() {
		limit = pending.MaxBacklog
	}
	t.pending.Defer(limit, ids...)
	t.link.wakeResender()
}

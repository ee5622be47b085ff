package link

import (
	"context"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/tags"
)

// Alone takes the place of a [Topic] for a cache without a Store. Redis may never be
// asked, and a write is complete once the cache's own listener has heard of it.
type Alone struct{ Listener Listener }

var alreadyClosed = make(chan struct{})

func init() { close(alreadyClosed) }

// Ready is closed already.
func (Alone) Ready() <-chan struct{} { return alreadyClosed }

// Linked is true, as there is nobody whose writes could be missed.
func (Alone) Linked() bool { return true }

// WaitSynced has nothing to wait for.
func (Alone) WaitSynced(context.Context) error { return nil }

// Readable is false for every key.
func (Alone) Readable(string) (generation int64, ok bool) { return 0, false }

// Generation is never known.
func (Alone) Generation() int64 { return 0 }

// ConfirmGeneration has nothing to ask.
func (Alone) ConfirmGeneration() (wait func(cancel <-chan struct{})) { return func(<-chan struct{}) {} }

// RaisedAt is long ago.
func (Alone) RaisedAt() clock.Instant { return 0 }

// Confirm has nothing to ask.
func (Alone) Confirm() (wait func() bool) { return func() bool { return true } }

// WriteAndLease tells the listener, and takes no lease.
func (a Alone) WriteAndLease(ctx context.Context, id, _ string, _ time.Duration) (clock.Anchor, error) {
	return clock.Anchor{}, a.Invalidate(ctx, []string{id})
}

// Invalidate tells the listener.
func (a Alone) Invalidate(ctx context.Context, ids []string) error {
	for i, id := range ids {
		if i%writesAtOnce == 0 && len(ids)-i > maxWrittenLate && ctx.Err() != nil {
			a.Listener.Cleared()
			break
		}
		a.Listener.Written(id)
	}
	return nil
}

// InvalidateAll tells the listener.
func (a Alone) InvalidateAll(context.Context) error {
	a.Listener.Cleared()
	return nil
}

// Defer is never needed, as no write fails.
func (Alone) Defer(...string) {}

// AnyDeferred is false.
func (Alone) AnyDeferred() bool { return false }

// Deferred is false for every key.
func (Alone) Deferred(string) bool { return false }

// Detach has nothing to undo.
func (Alone) Detach(Listener) {}

// TagsAlone takes the place of [Tags] for a cache without a Store.
type TagsAlone struct{ Own *tags.Table }

// Table returns the cache's own.
func (a TagsAlone) Table() *tags.Table { return a.Own }

// Follow has nobody to follow.
func (TagsAlone) Follow() {}

// Start needs no stamp, as there are no records.
func (TagsAlone) Start() tags.Start { return tags.Start{Tick: tags.Now()} }

// Accept is never needed, as there are no records.
func (TagsAlone) Accept([]string, tags.Stamp) *tags.Set { return nil }

// ClearedAt is long ago.
func (TagsAlone) ClearedAt() clock.Instant { return 0 }

// Confirm has nothing to ask.
func (TagsAlone) Confirm() (wait func(cancel <-chan struct{}) bool) {
	return func(<-chan struct{}) bool { return true }
}

// Invalidate tells the table.
func (a TagsAlone) Invalidate(_ context.Context, ids []string) error {
	for _, id := range ids {
		a.Own.Hear(id)
	}
	return nil
}

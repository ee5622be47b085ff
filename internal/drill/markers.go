package drill

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/levee/levee"
)

const (
	markerCache = "markers"
	markerPoll  = 2 * time.Millisecond
)

// markers tell a worker when it has heard of the fleet's writes. levee does not promise how
// soon that is, so after any fixed wait a late message could pass for a hidden row or a stale key.
//
// A marker is a new key, of which the worker holds a copy that only a message takes away.
// Messages keep their order, so once the copy is gone the worker has heard every earlier write.
//
// A strategy without a local tier has nothing to hear. Its markers are nil, and never wait.
type markers struct {
	store     *levee.Store // the one of the cache under trial
	copies    *levee.Cache[string, bool]
	announcer *levee.Writer[string]
	worker    int
	made      atomic.Int64
}

func openMarkers(ctx context.Context, w *worker, store *levee.Store) (*markers, error) {
	// The announcer has a Store of its own, since a Store needs no message for its own writes.
	other, err := w.newStore()
	if err != nil {
		return nil, err
	}
	m := &markers{store: store, worker: w.Index}
	if m.announcer, err = levee.NewWriter[string](other, markerCache); err != nil {
		return nil, err
	}
	m.copies, err = levee.New(levee.Config[string, bool]{
		Name: markerCache, Store: store, TTL: time.Hour, LocalTTL: time.Hour, Logger: quiet,
		Load: func(context.Context, string) (bool, error) { return true, nil },
	})
	if err != nil {
		return nil, err
	}
	return m, m.copies.WaitSynced(ctx)
}

// awaitSent waits until this worker's own writes have reached Redis. One that was deferred
// could otherwise be overtaken by a marker.
func (m *markers) awaitSent(ctx context.Context) error {
	if m == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	return m.store.Flush(ctx)
}

// awaitHeard waits until this worker has heard every write that reached Redis before the call.
func (m *markers) awaitHeard(ctx context.Context) error {
	if m == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	return retry(ctx, func() error { return m.hearOne(ctx) })
}

func (m *markers) hearOne(ctx context.Context) error {
	marker := fmt.Sprintf("%d-%d", m.worker, m.made.Add(1))
	relinks := m.store.Stats().Relinks
	if err := m.awaitCopy(ctx, marker, true); err != nil {
		return err
	}
	if err := m.announcer.Invalidate(ctx, marker); err != nil {
		return err
	}
	if err := m.awaitCopy(ctx, marker, false); err != nil {
		return err
	}
	// A break of the link can take the copy away too, and proves nothing.
	if now := m.store.Stats(); !now.Linked || now.Relinks != relinks {
		return errors.New("the link to Redis broke")
	}
	return nil
}

// awaitCopy reads the marker until the local tier answers, or until it no longer does.
func (m *markers) awaitCopy(ctx context.Context, marker string, held bool) error {
	for {
		result, err := m.copies.Lookup(ctx, marker)
		if err != nil || (result.Source == levee.FromLocal) == held {
			return err
		}
		if !sleep(ctx, markerPoll) {
			return ctx.Err()
		}
	}
}

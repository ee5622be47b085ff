package levee

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/levee/levee/internal/keys"
)

// A Writer invalidates the keys of a cache that other processes read. It is for a service
// that changes rows and has no loader for them. It lasts as long as its Store.
type Writer[K comparable] struct {
	name  string // empty inside a Cache
	keys  *keys.Codec[K]
	topic topic
	store *Store // nil only inside a Cache without one

	writes, deferred atomic.Uint64
}

// NewWriter returns a Writer for the cache whose Config.Name is given. K must have the
// same text as that cache's key type. NewWriter does not wait for Redis.
func NewWriter[K comparable](store *Store, cache string) (*Writer[K], error) {
	codec, err := keys.For[K]()
	switch {
	case store == nil:
		return nil, errors.New("levee: NewWriter needs a Store")
	case store.closed.Load():
		return nil, fmt.Errorf("%w: the Store of NewWriter", ErrClosed)
	case cache == "" || len(cache) > maxNameLen:
		return nil, fmt.Errorf("levee: NewWriter needs the cache's name, of 1 to %d bytes", maxNameLen)
	case err != nil:
		return nil, fmt.Errorf("levee: the key type cannot be used: %w", err)
	}
	return &Writer[K]{name: cache, keys: codec, topic: store.link.AttachWriter(store.names.Cache(cache)), store: store}, nil
}

// Name returns the name of the cache.
func (w *Writer[K]) Name() string { return w.name }

// Invalidate is [Cache.Invalidate].
func (w *Writer[K]) Invalidate(ctx context.Context, keys ...K) error {
	ctx, cancel := writeContext(ctx, w.store)
	defer cancel()
	var invalid error
	ids := make([]string, 0, len(keys))
	for _, key := range keys {
		if id, err := w.keys.Encode(key); err != nil {
			invalid = cmp.Or(invalid, invalidKey(err))
		} else {
			ids = append(ids, id)
		}
	}
	return errors.Join(invalid, w.invalidate(ctx, ids...))
}

func (w *Writer[K]) invalidate(ctx context.Context, ids ...string) error {
	return w.wrote(len(ids), writeError(w.store, w.topic.Invalidate(ctx, ids)))
}

// InvalidateAll is [Cache.InvalidateAll].
func (w *Writer[K]) InvalidateAll(ctx context.Context) error {
	ctx, cancel := writeContext(ctx, w.store)
	defer cancel()
	return w.wrote(1, writeError(w.store, w.topic.InvalidateAll(ctx)))
}

// wrote counts a call that made n writes, and passes on its result.
func (w *Writer[K]) wrote(n int, result error) error {
	w.writes.Add(uint64(n))
	if errors.Is(result, ErrDeferred) {
		w.deferred.Add(1)
	}
	return result
}

// writeContext gives a write whose context is already done one Timeout of the Store.
// The database has committed by now, so the write must go ahead.
func writeContext(ctx context.Context, store *Store) (context.Context, context.CancelFunc) {
	if ctx.Err() == nil || store == nil {
		return ctx, func() {}
	}
	return context.WithTimeout(context.WithoutCancel(ctx), store.cfg.Timeout)
}

// writeError words the failure of a write to reach Redis.
func writeError(store *Store, failure error) error {
	switch {
	case failure == nil:
		return nil
	case store.closed.Load():
		return fmt.Errorf("%w: the store is, so the write was applied only in this process", ErrClosed)
	}
	return fmt.Errorf("%w: %w", ErrDeferred, failure)
}

package audit

// This file keeps track of the writes to the keys that are being judged.

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/levee/levee/internal/local"
)

// A watch is the judging of one key's entry.
type watch[K comparable, V any] struct {
	key   K
	id    string
	epoch uint64 // the link's, when the watch began

	// unwritten ends when the key is written or may have been, and its cause says which.
	unwritten context.Context
	end       context.CancelCauseFunc

	// These are set before a second goroutine reads them.
	cached, loaded *local.Entry[V]

	samples atomic.Uint64 // that have met the cached value, and share its verdict
}

var (
	errWritten = errors.New("the key was written")
	errMissed  = errors.New("a write may have been missed")
)

// watch returns the key's watch, and whether it is new. With too many watches it returns nil for
// every key, as going on with only the keys that are suspect already would skew the counts.
func (a *Auditor[K, V]) watch(ctx context.Context, key K, id string) (w *watch[K, V], isNew bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.watches) >= maxWatches {
		return nil, false
	}
	if w = a.watches[id]; w != nil {
		return w, false
	}
	w = &watch[K, V]{key: key, id: id, epoch: a.cfg.Link.Epoch()}
	w.unwritten, w.end = context.WithCancelCause(ctx)
	w.samples.Store(1)
	a.watches[id] = w
	return w, true
}

func (a *Auditor[K, V]) unwatch(w *watch[K, V]) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.watches, w.id)
	w.end(nil)
}

// Written takes a write of the key, from any process. Like Cleared and Missed, it must be called
// after the write has been applied to the local tier. Otherwise this could happen:
//
//  1. Written is called, and finds no watch.
//  2. A watch begins, and reads the old entry.
//  3. The write drops that entry, and the watch never hears of it.
func (a *Auditor[K, V]) Written(id string) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if w := a.watches[id]; w != nil {
		w.end(errWritten)
	}
}

// Cleared takes a write of every key.
func (a *Auditor[K, V]) Cleared() { a.endAll(errWritten) }

// Missed says that any key may have been written, unheard.
func (a *Auditor[K, V]) Missed() { a.endAll(errMissed) }

func (a *Auditor[K, V]) endAll(cause error) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, w := range a.watches {
		w.end(cause)
	}
}

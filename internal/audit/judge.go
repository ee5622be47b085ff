package audit

// This file has the steps from a sample to its verdict.

import (
	"context"
	"errors"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/codec"
	"github.com/levee/levee/internal/local"
)

// A verdict is what a comparison, or a whole watch, has come to.
type verdict uint8

const (
	unknown  verdict = iota // the sample is dropped
	match                   // the values are the same, or a write explains why they are not
	mismatch                // they differ
)

// examine compares the key's entry with one load. If they differ, it returns a watch that the
// caller must conclude.
func (a *Auditor[K, V]) examine(ctx context.Context, key K) *watch[K, V] {
	id, ok := a.cfg.Cache.ID(key)
	if !ok || !a.cfg.Link.Linked() { // no mismatch could be confirmed, so no match may count
		return nil
	}
	w, isNew := a.watch(ctx, key, id)
	if !isNew {
		if w != nil {
			a.addSample(ctx, w)
		}
		return nil
	}

	// An entry that was loaded within ReplicaLag may lack a write that came before the watch.
	if w.cached = a.cfg.Cache.Cached(ctx, key, id); w.cached != nil && !w.cached.Lagging {
		w.loaded = a.load(ctx, w)
	}
	if v := a.compare(w.cached, w.loaded); v != mismatch {
		a.conclude(ctx, w, v)
		return nil
	}
	return w
}

// addSample judges another hit of a suspect key without a load. The entry may have been
// reloaded since the watch began, and is then no longer wrong.
func (a *Auditor[K, V]) addSample(ctx context.Context, w *watch[K, V]) {
	switch e := a.cfg.Cache.Cached(ctx, w.key, w.id); {
	case a.compare(e, w.cached) == match:
		w.samples.Add(1)
	case a.compare(e, w.loaded) == match:
		a.audited.Add(1)
	}
}

// confirm gives the verdict on an entry that has differed from one load.
func (a *Auditor[K, V]) confirm(ctx context.Context, w *watch[K, V]) verdict {
	// The first load may have read a replica that lacked the value of a Set. This one cannot.
	steady := false
	if clock.Sleep(w.unwritten, betweenLoads+a.cfg.ReplicaLag) && w.cached.Current() != nil {
		again := a.load(ctx, w)
		if v := a.compare(w.cached, again); v != mismatch {
			return v
		}
		steady = a.compare(w.loaded, again) == match
		clock.Sleep(w.unwritten, grace)
	}

	switch heardAll := w.unwritten.Err() == nil && a.catchUp(ctx, w); {
	case errors.Is(context.Cause(w.unwritten), errWritten) || w.cached.Current() == nil:
		return match
	case !heardAll || w.unwritten.Err() != nil:
		return unknown
	case !steady:
		a.logUnsteady.Do(func() {
			a.cfg.Log.Warn("levee: the audit cannot judge a value that differs from one load to the next; "+
				"it may hold the time of its load, or its row may change often without a write", "key", w.id)
		})
		return unknown
	}
	return mismatch
}

// catchUp reports whether every write that concerns the entry has been heard. After a break in
// the link, other processes may have been cut off too, and may still hold deferred writes.
func (a *Auditor[K, V]) catchUp(ctx context.Context, w *watch[K, V]) bool {
	link := a.cfg.Link
	known := link.CatchUp(ctx)
	return known.Keys && (known.Tags || w.cached.Tags() == nil) && link.Linked() && link.Epoch() == w.epoch
}

// conclude ends a watch and counts its samples. It logs and repairs a mismatch.
func (a *Auditor[K, V]) conclude(ctx context.Context, w *watch[K, V], v verdict) {
	a.unwatch(w)
	if v == unknown {
		return
	}
	samples := w.samples.Load()
	if a.audited.Add(samples); v == match {
		return
	}
	a.mismatches.Add(samples)
	if a.logMismatch.Allow() {
		a.cfg.Log.Warn("levee: the audit found a cached value that differs from the origin, and no write explains it; invalidating it",
			"key", w.id, "cached_found", !w.cached.Absent, "origin_found", !w.loaded.Absent,
			"age", clock.Now().Sub(w.cached.Born).Round(time.Millisecond))
	}
	a.cfg.Cache.Invalidate(ctx, w.id)
}

// compare takes entries that may be nil.
func (a *Auditor[K, V]) compare(x, y *local.Entry[V]) verdict {
	if x == nil || y == nil {
		return unknown
	}
	same, err := x.Absent == y.Absent, error(nil)
	if same && !x.Absent && x != y {
		same, err = codec.Same(a.cfg.Codec, x.Value, y.Value)
	}
	switch {
	case err != nil:
		a.logCodec.Do(func() { a.cfg.Log.Warn("levee: the audit cannot compare a value", "error", err) })
		return unknown
	case same:
		return match
	}
	return mismatch
}

// load waits until no other load of the audit runs, and then asks the origin.
func (a *Auditor[K, V]) load(ctx context.Context, w *watch[K, V]) *local.Entry[V] {
	select {
	case a.loading <- struct{}{}:
		defer func() { <-a.loading }()
		return a.cfg.Cache.Load(context.WithValue(ctx, subjectKey{}, w.cached), w.key, w.id)
	case <-ctx.Done():
		return nil
	}
}

type subjectKey struct{}

// Subject returns the entry that is being judged, if ctx is that of a call of [Cache.Load], and
// otherwise nil. It is for the checker, each of whose values names the load that made it. Its
// loader could not give an equal value without knowing that name.
func Subject[V any](ctx context.Context) *local.Entry[V] {
	e, _ := ctx.Value(subjectKey{}).(*local.Entry[V])
	return e
}

package miss

// This file reads a key from the tiers alone, or from the origin alone, so that the two can be
// compared. Neither read joins a flight or changes a tier.

import (
	"cmp"
	"context"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/nested"
	"github.com/levee/levee/internal/origin"
	"github.com/levee/levee/internal/remote"
)

// Cached returns the key's fresh entry from the local tier, or else from Redis, or nil.
func (r *Resolver[K, V]) Cached(ctx context.Context, key K, record remote.Key) *local.Entry[V] {
	if e := r.cfg.Local.Peek(key); e != nil && !r.isStale(flight.Answer[V]{Entry: e, Source: flight.Local}, clock.Now()) {
		return e
	}
	reads := []Read[K, V]{{Key: key, Record: record, NeedsFlight: true}}
	reads[0].Interest.NoLoad = true
	if r.lookWithoutFlights(ctx, reads); reads[0].Stale {
		return nil
	}
	return reads[0].Answer.Entry
}

// LoadUncached calls the loader for one key at the lowest priority, and takes no lock or lease.
// Its entry has a value or a not-found, and no times. It is nil if the load was shed or failed,
// or if the loader has read something from another cache that may be out of date.
func (r *Resolver[K, V]) LoadUncached(ctx context.Context, key K, id string) *local.Entry[V] {
	loadCtx, err := r.loadContext(ctx)
	if err != nil {
		return nil
	}
	loadCtx, cancel := context.WithCancel(cmp.Or(loadCtx, r.ctx))
	defer cancel()
	defer context.AfterFunc(ctx, cancel)() // LoadContext need not have kept the cache's context

	// Batch is the lowest class in which the loader's own reads can wait.
	load := &origin.Load{For: origin.Requester{Class: origin.Batch}, Source: &r.source, IDs: []string{id}}
	need := origin.Need{Class: origin.Background}
	if r.cfg.Origin.Admit(need, load.Source, load.IDs) != nil {
		return nil
	}
	if load.Permit, err = r.cfg.Origin.Queue().Acquire(ctx, need); err != nil {
		return nil
	}

	// The loader's reads catch up on the fleet's writes, as they would for a fill.
	nesting := nested.Load{Tags: r.cfg.Tags.Table(), Shared: r.cfg.Remote.Exists(), Patient: true}
	result, err := r.runLoader(loadCtx, load, nesting, []K{key}, nil)
	row := Row[V]{Err: err}
	if result.rows != nil {
		row = result.rows[0]
	}
	if load.Started() {
		r.Count.BackgroundLoads.Add(1)
	}
	if row.Err != nil && !errs.IsNotFound(row.Err) {
		if load.Started() && !load.Withdrawn() && !r.closed() {
			r.cfg.LoadFailed(id, row.Err)
		}
		return nil
	}
	if in := result.inputs; in.Stale || in.Unconfirmed || in.LagEnd != 0 {
		return nil
	}
	return &local.Entry[V]{Value: row.Value, Absent: !row.Found}
}

package miss

// This file has the last two steps: Loading and Filling.

import (
	"context"
	"slices"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/nested"
	"github.com/levee/levee/internal/origin"
	"github.com/levee/levee/internal/pipe"
)

// load is the step of Loading.
func (b *batch[K, V]) load() {
	basis := b.newBasis()
	rows, load, err := b.callLoader(basis)
	if load.Started() && b.need.Class.IsBackground() {
		b.Count.BackgroundLoads.Add(1)
	}

	var failure error
	var failedID string
	for i, a := range b.attempts {
		row := Row[V]{Err: err}
		if rows != nil {
			row = rows[i]
		}
		switch {
		case row.Err == nil || errs.IsNotFound(row.Err):
			a.outcome = b.outcomeOf(a, row, basis)
		case b.closed():
			a.outcome = &outcome[V]{err: errs.ErrClosed}
		case load.Withdrawn():
			if a.withdrawn.note() {
				continue
			}
			a.outcome = &outcome[V]{err: errs.Overloaded(origin.ErrWithdrawn)}
		case !load.Started():
			a.outcome = &outcome[V]{err: row.Err}
		default:
			a.outcome = &outcome[V]{err: row.Err, loadFailed: true}
			if failure == nil {
				failure, failedID = row.Err, a.record.ID()
			}
			b.beginBackoff(a, row.Err)
		}
		a.on(loadEnded)
	}
	if failure != nil {
		b.cfg.LoadFailed(failedID, failure)
	}
	if load.Withdrawn() {
		b.requeueWithdrawn()
	}
}

// inherited returns who the calls that the loader makes are for: the most urgent of those who
// wait for the load. If no caller does, it is whoever started it.
func (b *batch[K, V]) inherited() origin.Requester {
	r := origin.Requester{Class: b.need.Class}
	switch r.Class {
	case origin.Background:
		return b.requester
	case origin.BatchBackground:
		return origin.Requester{Class: origin.Batch, Tenant: b.requester.Tenant}
	case origin.LowPriority: // that is about this key, and not about those that the loader reads
		r.Class = origin.Caller
	}
	if len(b.need.Tenants) > 0 {
		r.Tenant = b.need.Tenants[0]
	}
	return r
}

// loaded is what a call of the loader has come to.
type loaded[V any] struct {
	rows   []Row[V]
	inputs nested.Inputs
}

// nesting tells the reads that the loader makes what depends on them.
func (b *batch[K, V]) nesting() nested.Load {
	return nested.Load{
		Tags: b.cfg.Tags.Table(), Shared: b.anyLeased(),
		Patient: b.need.Class.IsBackground() || slices.ContainsFunc(b.attempts, func(a *attempt[K, V]) bool { return a.flight.Patient() }),
	}
}

func (b *batch[K, V]) callLoader(basis *basis) (rows []Row[V], load *origin.Load, err error) {
	load = &origin.Load{
		Parent: b.parent, Permit: b.claim.Permit(), ForProbe: b.need.ForProbe(),
		For: b.inherited(), Source: &b.source, IDs: make([]string, len(b.attempts)),
	}
	b.claim = nil // Run gives the permit back
	keys := make([]K, len(b.attempts))
	for i, a := range b.attempts {
		keys[i], load.IDs[i] = a.flight.Key, a.record.ID()
	}

	ctx := b.ctx
	if b.loadCtx != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(b.loadCtx)
		defer cancel()
		defer context.AfterFunc(b.ctx, cancel)() // LoadContext need not have kept the cache's context
	}

	nesting := b.nesting()
	result, err := b.runLoader(ctx, load, nesting, keys, b.loadCtxErr)
	basis.patient, basis.inputs = nesting.Patient, result.inputs
	return result.rows, load, err
}

// runLoader calls the loader on the load's permit. If LoadContext has failed with loadCtxErr,
// the load fails with that instead.
func (r *Resolver[K, V]) runLoader(ctx context.Context, load *origin.Load, nesting nested.Load, keys []K, loadCtxErr error) (loaded[V], error) {
	r.running.Add(1) // a loader that ignores its context outlives this call
	result, err := origin.Run(ctx, r.cfg.Origin, load, func(ctx context.Context) (result loaded[V], err error) {
		defer r.running.Done()
		if loadCtxErr != nil {
			return result, loadCtxErr
		}
		scope := nested.Begin(ctx, nesting)
		defer func() { result.inputs = scope.End() }()
		result.rows, err = r.cfg.Load(scope, keys)
		return result, err
	})
	if !load.Started() {
		r.running.Done()
	}
	return result, err
}

// beginBackoff pauses the reloads of a key whose callers will get a copy instead of the
// error. It also logs the error, as nobody else will see it.
func (b *batch[K, V]) beginBackoff(a *attempt[K, V], err error) {
	if b.hasLastResort(a) {
		b.cfg.Policy.Failures.Note(a.flight.Key, err)
		b.logReload.Do(func() { b.cfg.Log.Warn("levee: a reload failed; the cached copy is served meanwhile", "error", err) })
	}
}

func (b *batch[K, V]) anyLeased() bool {
	return slices.ContainsFunc(b.attempts, func(a *attempt[K, V]) bool { return a.record.Leased() })
}

// fill is the step of Filling.
//
// Callers do not wait for Redis to take a value: their reads began before any write
// that could make it refuse. They do wait for the lease of a failed load to be given
// back, so that one who tries again at once does not find it in the way.
//
// A caller who arrives during the fill may have come after such a write, so it waits.
// So do the local tier, Warm and Close.
func (b *batch[K, V]) fill() {
	if b.anyLeased() && b.cfg.Remote.BeginFill() { // a caller who has its answer may close the Store at once
		defer b.cfg.Remote.EndFill()
	}
	for _, a := range b.attempts {
		if !a.record.Leased() {
			a.flight.End(a.outcome.answer(), a.outcome.change)
			a.on(leaseEnded)
		} else if a.outcome.loaded && a.outcome.err == nil {
			a.flight.AnswerEarly(a.outcome.answer())
		}
	}

	b.callEach(filling, b.endLease)
	b.each(filling, func(a *attempt[K, V]) {
		// A refusal means a write that this process may not have heard of yet. After an
		// error nothing is known, and the local fence has to do alone.
		if a.outcome.loaded && a.record.Refused() {
			b.Count.RefusedFills.Add(1)
			a.outcome.change = flight.Leave
		}
		a.flight.End(a.outcome.answer(), a.outcome.change)
		a.on(leaseEnded)
	})
	b.reloadBuiltOnStale()
}

// reloadBuiltOnStale follows each such result with a load whose reads wait for fresh values.
// Otherwise a key that is read seldom would find its inputs stale each time, and never be cached.
func (b *batch[K, V]) reloadBuiltOnStale() {
	var reads []Read[K, V]
	for _, a := range b.attempts {
		if key := a.flight.Key; a.outcome.builtOnStale && b.cfg.Policy.Failures.InBackoff(key, clock.Now()) == nil {
			in := flight.Interest{Unattended: true, Demand: flight.Demand{Patient: true}}
			reads = append(reads, Read[K, V]{Key: key, Record: a.record.Key, NeedsFlight: true, Interest: in})
		}
	}
	if reads != nil {
		b.Resolve(b.ctx, reads)
	}
}

func (b *batch[K, V]) endLease(a *attempt[K, V]) *pipe.Call {
	switch o := a.outcome; {
	case o.shareable:
		return b.cfg.Remote.Fill(&a.record, o.entry, o.data, b.cfg.Policy.KeepUntil(o.entry))
	case o.withheld:
		return b.cfg.Remote.Withhold(&a.record, o.loaded)
	case o.loaded:
		return b.cfg.Remote.Discard(&a.record)
	default:
		return b.cfg.Remote.Release(&a.record, o.loadFailed)
	}
}

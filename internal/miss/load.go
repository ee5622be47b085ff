package miss

// This file has the last two steps: Loading and Filling.

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/origin"
	"github.com/levee/levee/internal/pipe"
)

// An outcome is what a load has come to for one key.
type outcome[V any] struct {
	entry *local.Entry[V]
	err   error

	loaded     bool // the loader gave a row or a not-found, so any older value is out of date
	loadFailed bool // the loader ran and failed, which those who wait elsewhere are told

	shareable bool   // the entry is to be stored in Redis
	data      []byte // with this as its value
	change    flight.Change
}

func (o *outcome[V]) answer() flight.Answer[V] {
	return flight.Answer[V]{Entry: o.entry, Source: flight.Origin, Err: o.err}
}

// load is the step of Loading.
func (b *batch[K, V]) load() {
	began := clock.Now()
	unknownWrite := b.confirmWrites(began)
	rows, load, err := b.callLoader()
	if load.Started() && b.need.Class.IsBackground() {
		b.Count.BackgroundLoads.Add(1)
	}

	var failure error
	for i, a := range b.attempts {
		row := Row[V]{Err: err}
		if rows != nil {
			row = rows[i]
		}
		switch {
		case row.Err == nil || errs.IsNotFound(row.Err):
			a.outcome = b.outcomeOf(a, row, began, b.lagEnd(a, unknownWrite()))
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
			a.outcome, failure = &outcome[V]{err: row.Err, loadFailed: true}, cmp.Or(failure, row.Err)
			b.beginBackoff(a, row.Err)
		}
		a.on(loadEnded)
	}
	if failure != nil {
		b.cfg.LoadFailed(failure)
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

func (b *batch[K, V]) callLoader() (rows []Row[V], load *origin.Load, err error) {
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

	b.running.Add(1) // a loader that ignores its context outlives the batch
	rows, err = origin.Run(ctx, b.cfg.Origin, load, func(ctx context.Context) ([]Row[V], error) {
		defer b.running.Done()
		if b.loadCtxErr != nil {
			return nil, b.loadCtxErr
		}
		return b.cfg.Load(ctx, keys)
	})
	if !load.Started() {
		b.running.Done()
	}
	return rows, load, err
}

// beginBackoff pauses the reloads of a key whose callers will get a copy instead of the
// error. It also logs the error, as nobody else will see it.
func (b *batch[K, V]) beginBackoff(a *attempt[K, V], err error) {
	if b.hasLastResort(a) {
		b.cfg.Policy.Failures.Note(a.flight.Key, err)
		b.logReload.Do(func() { b.cfg.Log.Warn("levee: a reload failed; the cached copy is served meanwhile", "error", err) })
	}
}

// outcomeOf makes the entry for a row, and decides which tiers get it.
func (b *batch[K, V]) outcomeOf(a *attempt[K, V], row Row[V], began, lagEnd clock.Instant) *outcome[V] {
	o := &outcome[V]{loaded: true, change: flight.Drop}
	b.cfg.Policy.Failures.Forget(a.flight.Key)
	o.entry, o.err = b.cfg.Policy.NewEntry(a.flight.Key, row.Value, !row.Found, a.record.BornAt(began), lagEnd)
	if o.err != nil || o.entry.TTL == 0 {
		return o
	}
	data, err := b.cfg.Remote.Encode(o.entry)
	if o.data, o.shareable = data, err == nil; o.shareable || !b.cfg.NeedsEncoding {
		o.change = flight.Store
	}
	return o
}

// confirmWrites is for a loader that may read a replica. A write that came before the lease
// does not fence the fill, and its message may not have arrived, so Redis is asked while the
// loader runs. The function that it returns gives the time of a write that may not be known.
func (b *batch[K, V]) confirmWrites(began clock.Instant) (unknownWrite func() clock.Instant) {
	if b.cfg.Policy.Lag == nil || !b.anyLeased() {
		return b.cfg.FleetClearedAt
	}
	confirmed := sync.OnceValue(b.cfg.ConfirmWrites())
	return func() clock.Instant {
		if confirmed() {
			return b.cfg.FleetClearedAt()
		}
		return began
	}
}

// lagEnd is until when the attempt's load may have missed a write, if it read a replica.
func (b *batch[K, V]) lagEnd(a *attempt[K, V], unknownWrite clock.Instant) clock.Instant {
	lag := b.cfg.Policy.Lag
	end := lag.End(a.record.ID(), unknownWrite)
	if lag != nil && a.record.Leased() {
		return max(end, a.record.LagEnd()) // no journal has the writes of a process of format 1
	}
	return end
}

func (b *batch[K, V]) anyLeased() bool {
	return slices.ContainsFunc(b.attempts, func(a *attempt[K, V]) bool { return a.record.Leased() })
}

// fill is the step of Filling.
//
// Callers do not wait for Redis to take a value: their reads began before any write
// that could make it refuse. They do wait for the lease of a failed load to be given
// back, so that one who tries again at once does not find it in the way.
func (b *batch[K, V]) fill() {
	if b.anyLeased() && b.cfg.Remote.BeginFill() { // a caller who has its answer may close the Store at once
		defer b.cfg.Remote.EndFill()
	}
	for _, a := range b.attempts {
		if !a.record.Leased() {
			a.flight.End(a.outcome.answer(), a.outcome.change)
			a.on(leaseEnded)
		} else if a.outcome.err == nil {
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
}

func (b *batch[K, V]) endLease(a *attempt[K, V]) *pipe.Call {
	switch o := a.outcome; {
	case o.shareable:
		return b.cfg.Remote.Fill(&a.record, o.entry, o.data, b.cfg.Policy.KeepUntil(o.entry))
	case o.loaded:
		return b.cfg.Remote.Discard(&a.record)
	default:
		return b.cfg.Remote.Release(&a.record, o.loadFailed)
	}
}

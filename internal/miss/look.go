package miss

// This file has the first step of the reads for which Redis stands in for the local tier: those
// with SkipLocal or NoLoad. They ask for the record outside any flight. One that is under way
// may have read the record before the caller came, and may be in the middle of a long load.
//
// What they find is not kept in the local tier, so they need no fence.

import (
	"context"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/origin"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/remote"
)

type look[K comparable, V any] struct {
	read   *Read[K, V]
	record remote.Record
	found  *local.Entry[V]
}

// lookWithoutFlights answers those reads that it can, and all that have NoLoad.
func (r *Resolver[K, V]) lookWithoutFlights(ctx context.Context, reads []Read[K, V]) {
	var looks []look[K, V]
	var places []int
	for i := range reads {
		if read := &reads[i]; read.NeedsFlight && !read.Interest.Unattended && (read.Interest.NoLoad || read.Interest.SkipLocal) {
			looks, places = append(looks, look[K, V]{record: remote.Record{Key: read.Record}, read: new(*read)}), append(places, i)
		}
	}
	if len(looks) == 0 {
		return
	}
	r.lookAll(ctx, looks)
	for i, l := range looks {
		reads[places[i]] = *l.read // the copies keep every other caller's reads off the heap
	}
}

func (r *Resolver[K, V]) lookAll(ctx context.Context, looks []look[K, V]) {
	select {
	case <-r.cfg.Remote.Ready():
	case <-ctx.Done():
	}
	skipsLocal, confirmed := looks[0].read.Interest.SkipLocal, func(<-chan struct{}) {} // the reads are of one call
	if skipsLocal {
		confirmed = r.cfg.Remote.ConfirmGeneration()
	}
	var calls []*pipe.Call
	for i := 0; i < len(looks) && ctx.Err() == nil; i++ {
		if call := r.cfg.Remote.Read(&looks[i].record); call != nil {
			calls = append(calls, call)
		}
	}
	r.cfg.Remote.Send(calls...)
	confirmed(ctx.Done())

	// A record does not show that its tag has been invalidated, and this process may not have heard.
	// A flight that follows a miss may meet such a record too.
	needsTags := false
	for i := range looks {
		l := &looks[i]
		if ctx.Err() == nil && l.record.Wait(ctx.Done()) {
			l.found = r.cfg.Remote.LatestResult(&l.record).Entry
		}
		needsTags = needsTags || skipsLocal && (l.found == nil || l.found.Tags() != nil)
	}
	knowsTags := !needsTags || r.cfg.Tags.Confirm()(ctx.Done())

	now := clock.Now()
	for _, l := range looks {
		// The record was judged before that reading of the log, which may have raised its floor.
		e := l.found.Current()
		if e != nil && (e.Tags() == nil || knowsTags && !e.Tags().BeforeFloor()) && r.cfg.Policy.Adopt(l.read.Key, e, now) {
			r.cfg.Local.Stamp(e)
			r.ServeCopy(l.read, flight.Answer[V]{Entry: e, Source: flight.Redis}, now)
		}
		if l.read.Interest.NoLoad && l.read.Answer.Entry == nil {
			r.endUnloaded(ctx, l.read)
		}
	}
}

func (r *Resolver[K, V]) endUnloaded(ctx context.Context, read *Read[K, V]) {
	read.NeedsFlight = false
	a, ok := r.cfg.Flights.EarlyAnswer(read.Key, read.Interest.Demand) // a value that is on its way to both tiers
	switch {
	case ok:
		read.Answer = flight.Answer[V]{Entry: a.Entry, Source: flight.Local}
	case ctx.Err() != nil:
		read.Answer.Err = ctx.Err()
	default:
		read.Answer.Err = errs.ErrNotCached
	}
}

// ServeCopy answers a read with an entry that is off the fast path, if it may, and asks for
// any reload that is due.
func (r *Resolver[K, V]) ServeCopy(read *Read[K, V], a flight.Answer[V], now clock.Instant) bool {
	verdict := r.cfg.Policy.Judge(read.Key, a.Entry, now, r.cfg.Remote.Available(read.Record))
	if !verdict.Serve || verdict.Stale && read.Interest.Patient || a.Entry.Born < read.Interest.BornAfter {
		return false
	}
	read.Answer, read.Stale = a, verdict.Stale
	read.NeedsFlight, read.Interest = verdict.Reload && !read.Interest.NoLoad, flight.Interest{Unattended: true}
	if verdict.Stale && r.cfg.Local.Pinned(read.Key) {
		// No reader will ever wait for this key, so a busy origin would never get to it.
		read.Interest.Class = origin.Caller
	}
	return true
}

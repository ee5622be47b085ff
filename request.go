package levee

import (
	"context"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/miss"
	"github.com/levee/levee/internal/nested"
	"github.com/levee/levee/internal/tags"
)

// A request is what all the reads of one call have in common.
type request struct {
	demand flight.Demand
	scope  *nested.Scope // of the loader that makes the call, if one does

	// askedFleet is set once the process has tried to catch up with the fleet's writes for this call.
	askedFleet bool
	known      nested.Known
}

// newRequest comes before the call's first look at the local tier.
func (c *Cache[K, V]) newRequest(ctx context.Context, options ReadOptions) request {
	q := request{demand: flight.Demand{NoStale: options.NoStale, NoLoad: options.NoLoad}, scope: nested.Of(ctx)}
	q.demand.Patient = options.NoStale || q.scope != nil && q.scope.Patient
	if options.MaxAge > 0 {
		q.demand.BornAfter = max(clock.Now().Add(-options.MaxAge), 0)
	}
	if s := c.cfg.Store; s != nil {
		if q.askedFleet = q.scope != nil && q.scope.Shared; q.askedFleet {
			q.known = q.scope.CatchUp(ctx, s.link)
		}
		q.demand.SkipLocal = options.SkipLocal || q.known.Format1
	}
	return q
}

// catchUp reports whether the process has every write of a key that came before the call.
func (q *request) catchUp(ctx context.Context, store *Store) bool {
	if !q.askedFleet {
		q.askedFleet = true
		q.known = store.link.CatchUp(ctx)
	}
	return q.known.Keys && !q.known.Format1
}

// refuseCopyBeforeFloor keeps a loader whose result may go to Redis from using r's local copy,
// if the log of tags has forgotten the time of its load. Other readers may use it, as a journal
// will tell of each write. But one may still be on its way there, and would not reach a new record.
func refuseCopyBeforeFloor[K comparable, V any](q *request, r *miss.Read[K, V]) {
	if q.scope != nil && q.scope.Shared && q.known.Tags && r.Seen != nil && r.Seen.Tags().BeforeFloor() {
		r.Interest.BornAfter = max(r.Interest.BornAfter, r.Seen.Born+1)
	}
}

// noteInput tells the loader that makes a read what it has got.
func (c *Cache[K, V]) noteInput(q *request, r *miss.Read[K, V]) {
	in := nested.Input{Stale: r.Stale}
	if e := r.Answer.Entry; e != nil {
		if in.Tags = e.Tags(); e.Lagging {
			in.LagEnd = e.Fresh
		}
	} else if r.Filtered {
		var err error
		in.Tags, err = c.misses.TagsOf(r.Key, miss.Row[V]{}, c.tags.Start(), tags.Inherited{})
		in.Stale = err != nil // without its tags, nothing built on it can be kept
	}
	if q.scope.Shared && q.askedFleet {
		// An answer from before the floor can still come from a load that was under way.
		in.Unconfirmed = !q.known.Keys || in.Tags != nil && (!q.known.Tags || in.Tags.BeforeFloor())
	}
	q.scope.Note(in)
}

package miss

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/freshness"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/origin"
	"github.com/levee/levee/internal/remote"
	"github.com/levee/levee/internal/tags"
)

// Config is the parts of a cache that a miss passes through.
type Config[K comparable, V any] struct {
	Name    string
	Local   *local.Tier[K, V]
	Flights *flight.Table[K, V]
	Policy  *freshness.Policy[K, V]
	Remote  *remote.Tier[V]
	Origin  *origin.Origin
	Tags    tags.Source

	// Load returns a row for each key. It may return rows along with an error, if each
	// has an error of its own. It is given at most MaxBatch keys.
	Load     func(ctx context.Context, keys []K) ([]Row[V], error)
	MaxBatch int
	// LoadFailed is told once of each call of Load in which any key has failed, with the first such key.
	LoadFailed func(id string, err error)
	// FleetClearedAt returns when any process last invalidated the whole cache.
	FleetClearedAt func() clock.Instant
	// ConfirmWrites asks for every write up to now. The function that it returns waits, and
	// reports whether the Policy's Lag has them all.
	ConfirmWrites func() (wait func() bool)

	// These are the user's, and may be nil.
	TagsOf      func(key K, value V, found bool) []string
	LoadContext func(load, caller context.Context) context.Context
	Lock        func(ctx context.Context, id string) (unlock func(), err error)

	// NeedsEncoding keeps a value whose encoded size is unknown out of the local tier too.
	NeedsEncoding bool
	Log           *slog.Logger
}

// A Row is what a load found for one key.
type Row[V any] struct {
	Value V
	Found bool
	Err   error
}

// Counters count what happens to misses.
type Counters struct {
	Coalesced, LeaseWaits, BackgroundLoads, RefusedFills atomic.Uint64
}

// A Resolver answers the misses of one cache.
type Resolver[K comparable, V any] struct {
	cfg     Config[K, V]
	ctx     context.Context // ends when the cache is closed
	source  origin.Source
	running sync.WaitGroup // batches and loader calls
	Count   Counters

	coldStreak atomic.Int32 // how many keys in a row had no record, up to coldAfter

	// Traffic decides how often these happen, so each is logged now and then.
	logLocker, logReload rate.Sometimes
}

// New returns a resolver that works until ctx ends.
func New[K comparable, V any](ctx context.Context, cfg Config[K, V]) *Resolver[K, V] {
	return &Resolver[K, V]{
		cfg: cfg, ctx: ctx, source: origin.Source{Name: "cache " + cfg.Name},
		logLocker: rate.Sometimes{Interval: time.Minute}, logReload: rate.Sometimes{Interval: time.Minute},
	}
}

// Wait waits until no loader runs any more. The table of flights must have drained.
func (r *Resolver[K, V]) Wait() { r.running.Wait() }

// Retire has the origin forget the cache, which must be closed.
func (r *Resolver[K, V]) Retire() { r.cfg.Origin.Retire(&r.source) }

// A Read is one key on its way through a call.
type Read[K comparable, V any] struct {
	Key  K
	Seen *local.Entry[V] // what the local tier had

	// A read needs a flight either for its answer or, if its interest is unattended, for
	// a reload behind an answer that it already has.
	NeedsFlight bool
	Record      remote.Key
	Interest    flight.Interest

	Answer flight.Answer[V]
	Stale  bool
	// A read that the key rule or the filter has refused never comes to a Resolver.
	Invalid, Filtered bool

	flight *flight.Flight[K, V]
	late   bool // its flight's answer will not do, so it joins the next
}

var errSelfRead = errors.New("levee: the loader of a key reads that same key, and would wait for itself")

// Resolve joins the flight of each read that needs one, starts those that are new, and
// waits for the answers until ctx ends. It does not use ctx once it has returned.
func (r *Resolver[K, V]) Resolve(ctx context.Context, reads []Read[K, V]) {
	r.lookWithoutFlights(ctx, reads)
	from, loan := r.identify(ctx, reads)
	defer loan.End()
	r.joinAndStart(ctx, from, reads)
	if r.awaitAll(ctx, reads, true) {
		// The latecomers' flights have ended, so they now find the value in a tier.
		// Any flight that they join instead began after they did, and will do.
		r.joinAndStart(ctx, from, reads)
		r.awaitAll(ctx, reads, false)
	}
	for i := 0; from.parent != nil && i < len(reads); i++ {
		// A loader that has stopped waiting has its own context's error, which no load has answered for.
		if err := reads[i].Answer.Err; err != ctx.Err() { //nolint:errorlint // A load's timeout wraps the same error.
			from.parent.NoteNestedError(err)
		}
	}
}

// identify finds in ctx who makes the call, and puts that in the interest of each read that
// needs a flight. If none does, it does not look. The loan is nil unless a loader makes the
// call and will wait.
func (r *Resolver[K, V]) identify(ctx context.Context, reads []Read[K, V]) (from starter, loan *origin.Loan) {
	from.requester.Class = origin.Caller
	looked, keys := false, 0
	for i := range reads {
		if reads[i].NeedsFlight {
			keys++
		}
	}
	for i := range reads {
		in := &reads[i].Interest
		in.Keys = keys
		if !reads[i].NeedsFlight {
			continue
		}
		if in.Unattended {
			if in.Class == origin.Background {
				in.Class = origin.RequesterOf(ctx).ClassOf(in.Class)
			}
			continue
		}
		if !looked {
			from.parent, from.requester, looked = origin.LoadOf(ctx), origin.RequesterOf(ctx), true
			loan = from.parent.Lend(r.cfg.Origin)
		}
		in.Class, in.Tenant, in.Loan = from.requester.ClassOf(in.Class), from.requester.Tenant, loan
		in.Since = tags.Now()
	}
	return from, loan
}

func (r *Resolver[K, V]) joinAndStart(ctx context.Context, from starter, reads []Read[K, V]) {
	var buf [1]*attempt[K, V]
	started, waits := buf[:0], false
	for i := range reads {
		read := &reads[i]
		if read.NeedsFlight && r.join(ctx, read, from.parent) {
			started = append(started, &attempt[K, V]{flight: read.flight, record: remote.Record{Key: read.Record}, state: reading})
			waits = waits || !read.Interest.Unattended
		}
	}
	switch {
	case waits:
		r.startInCaller(ctx, from, started)
	case len(started) > 0:
		from.parent = nil
		r.handOff(ctx, from, started)
	}
}

// join reports whether the read has started a new flight.
func (r *Resolver[K, V]) join(ctx context.Context, read *Read[K, V], parent *origin.Load) (started bool) {
	read.NeedsFlight = false
	if read.Interest.Unattended {
		var role flight.Role
		read.flight, role, _ = r.cfg.Flights.Join(read.Key, read.Seen, read.Interest) // a later read tries again
		return role == flight.Starter
	}

	var role flight.Role
	err := ctx.Err()
	if err != nil && !read.Interest.Class.IsBackground() {
		// A value that this process has just loaded is as good as one in its local tier.
		if a, ok := r.cfg.Flights.EarlyAnswer(read.Key, read.Interest.Demand); ok {
			read.Answer, read.Stale = a, false
			return false
		}
	}
	if err == nil && parent.Covers(&r.source, read.Record.ID()) {
		err = errSelfRead
	}
	if err == nil {
		read.flight, role, err = r.cfg.Flights.Join(read.Key, read.Seen, read.Interest)
	}
	if role == flight.Joiner && !read.late {
		r.Count.Coalesced.Add(1)
	}
	read.Answer, read.Stale, read.late = flight.Answer[V]{Err: err}, false, role == flight.Latecomer
	read.Interest.Again = read.Interest.Again || role == flight.Starter
	return role == flight.Starter
}

// awaitAll reports whether any latecomer must join again, which mayRejoin allows.
func (r *Resolver[K, V]) awaitAll(ctx context.Context, reads []Read[K, V], mayRejoin bool) (rejoin bool) {
	for i := range reads {
		read := &reads[i]
		if read.flight != nil && !read.Interest.Unattended {
			read.late = read.late && mayRejoin
			r.await(ctx, read)
		}
		read.flight = nil
	}
	// Whether there is time to join again is known only now, after the slowest key.
	// A latecomer who has neither time nor a value gets its error from joining again.
	for i := range reads {
		if read := &reads[i]; read.late && mayRejoin && (ctx.Err() == nil || read.Answer.Entry == nil) {
			read.NeedsFlight, read.Interest.Again, rejoin = true, true, true
		}
	}
	return rejoin
}

// await takes the flight's answer, or a stale copy in place of a failure.
func (r *Resolver[K, V]) await(ctx context.Context, read *Read[K, V]) {
	warming := read.Interest.Class.IsBackground() // only a stored, fresh value will do
	needsFresh, demand := warming || read.Interest.NoStale, read.Interest.Demand
	a, ok := read.flight.Wait(ctx.Done(), read.Interest, warming || read.late)
	if !ok {
		a.Err = ctx.Err()
	}
	now := clock.Now()
	switch {
	case a.Entry == nil:
	case read.late && (now >= a.Entry.Fresh || demand.SkipLocal):
		a = flight.Answer[V]{} // it did not wait for the load, so the bound on age holds for it
	case !demand.Again && (!flight.Suits(demand, a) || a.BuiltOnStale && needsFresh):
		a, read.late = flight.Answer[V]{}, true
	case a.BuiltOnStale && needsFresh:
		a = flight.Answer[V]{Err: errBuiltOnStale}
	}
	walkedAway := !ok && errors.Is(a.Err, context.Canceled)
	if a.Err != nil && !warming && !walkedAway && !r.closed() {
		stale := read.flight.Copy()
		if stale.Entry != nil && now < r.cfg.Policy.LastResortUntil(read.Key, stale.Entry) && flight.Suits(demand, stale) &&
			(!read.late || !demand.SkipLocal) && (!demand.NoStale || !r.isStale(stale, now)) {
			a = stale
		}
	}
	read.Answer, read.Stale = a, a.Entry != nil && r.isStale(a, now)
	if read.Stale && demand.NoStale { // it has expired since the flight found it
		read.Answer, read.Stale = flight.Answer[V]{Err: errExpired}, false
		read.late = !demand.Again
	}
}

var errExpired = errors.New("levee: the value expired while it was being read")

// isStale is false for what a load returns, however long that took, unless it was built on stale values.
func (r *Resolver[K, V]) isStale(a flight.Answer[V], now clock.Instant) bool {
	if a.Source == flight.Origin {
		return a.BuiltOnStale
	}
	return now >= a.Entry.Fresh || a.Source == flight.Local && r.cfg.Local.Unverified(a.Entry)
}

func (r *Resolver[K, V]) closed() bool { return r.ctx.Err() != nil }

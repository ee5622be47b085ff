package checker

import (
	"context"
	"iter"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/audit"
	"github.com/levee/levee/internal/local"
)

// A process is one Store with its Origin and caches, behind proxies of its own.
type process struct {
	id      int
	place   int // its index in the fleet, which its replacement takes over
	links   links
	store   *levee.Store
	origin  *levee.Origin
	caches  map[*setup]*levee.Cache[int, value]
	markers *levee.Cache[int64, bool]

	stopping atomic.Bool
	workers  sync.WaitGroup // and its sampler
}

// writerPlace is that of the process which only writes the replica's cache.
const writerPlace = 1

// onlyWrites reports whether p never reads the cache. Such a process has no reason to set
// ReplicaLag, so the others' setting must be enough.
func (p *process) onlyWrites(s *setup) bool { return s.replica && p.place == writerPlace }

// callKey is the context key of the call that a context belongs to.
type callKey struct{}

func (r *run) startProcess(place int) *process {
	p := &process{id: len(r.history.born) + 1, place: place, caches: map[*setup]*levee.Cache[int, value]{}}
	r.history.born[p.id], r.history.pinned[p.id] = r.now(), p.id%2 == 1
	p.links, p.store, p.markers = r.openStore()
	p.links.delay(r.pace.roundTrip)

	var err error
	p.origin, err = levee.NewOrigin(levee.OriginConfig{
		Name: "model", Store: p.store, FleetMaxLoads: r.shape.budget, Strict: r.shape.strict,
		MaxQueue: maxQueue, MaxWait: maxWait, Timeout: loadTimeout, BreakFor: 100 * ms,
	})
	r.must(err)
	r.t.Cleanup(p.close)
	for _, s := range r.shape.caches() {
		p.caches[s], err = levee.New(r.config(p, s))
		r.must(err)
		if r.history.pinned[p.id] {
			for key := range s.pins {
				ctx, cancel := context.WithTimeout(context.Background(), ms)
				_ = p.caches[s].Pin(ctx, key) // it stays pinned if its first load fails
				cancel()
			}
		}
	}
	return p
}

func (r *run) openStore() (links, *levee.Store, *levee.Cache[int64, bool]) {
	links, store, err := r.redis.connect(levee.StoreConfig{Timeout: storeTimeout, LeaseTTL: leaseTTL})
	r.must(err)
	r.t.Cleanup(func() { _ = store.Close() }) // only a run that has failed leaves writes deferred
	markers, err := levee.New(levee.Config[int64, bool]{
		Name: "markers", Store: store, TTL: time.Hour, LocalTTL: time.Hour,
		Load: func(_ context.Context, marker int64) (bool, error) { return marker <= r.marked.Load(), nil },
	})
	r.must(err)
	r.t.Cleanup(func() { _ = markers.Close() })
	return links, store, markers
}

func (r *run) config(p *process, s *setup) levee.Config[int, value] {
	loadMany := func(ctx context.Context, keys []int) (map[int]value, error) {
		l := &load{process: p.id, cache: s, entered: r.now()}
		if l.caller, _ = ctx.Value(callKey{}).(*call); l.caller != nil {
			l.asked = l.caller.start
		}
		l.audits, _ = ctx.Value(subjectKey{}).(*local.Entry[value])
		if s.nests {
			r.readNested(ctx, p, keys[0])
		}
		if s.builtOn != nil {
			l.input = r.readInput(ctx, p, cell{s.builtOn, keys[0]})
		}
		l.relinks = p.store.Stats().Relinks
		deadline, _ := ctx.Deadline()
		l.deadline = deadline.Sub(r.began)
		return r.db.load(ctx, l, keys)
	}
	cfg := levee.Config[int, value]{
		Name: s.name, Store: p.store, Origin: p.origin, LocalSize: s.localSize,
		TTL: s.ttl, StaleWhileRevalidate: s.revalidate, StaleIfError: s.ifError, SlideUpTo: s.slideUpTo,
		LoadContext: func(load, caller context.Context) context.Context {
			load = context.WithValue(load, subjectKey{}, audit.Subject[value](caller))
			return context.WithValue(load, callKey{}, caller.Value(callKey{}))
		},
		Audit: auditRate, Logger: slog.New(alarmLog{r, p, s}),
	}
	if s.briefTTL > 0 {
		cfg.TTLFunc = func(int, value) time.Duration { return s.ttlIn(p.id) }
	}
	if s.tags && r.shape.derived {
		cfg.Tags = func(key int, v value, found bool) []string { return cell{s, key}.tags(v.Version, found) }
	}
	if s.fallback {
		cfg.Fallback = fallBack
	}
	if s.replica && !p.onlyWrites(s) {
		cfg.ReplicaLag = replicaLag
	}
	if s.batches {
		cfg.LoadMany, cfg.MaxBatch = loadMany, 6
	} else {
		cfg.Load = func(ctx context.Context, key int) (value, error) {
			values, err := loadMany(ctx, []int{key})
			v, found := values[key]
			if err == nil && !found {
				err = levee.ErrNotFound
			}
			return v, err
		}
	}
	if s.filter {
		cfg.Filter = &levee.Filter[int]{
			Keys:         func(ctx context.Context) iter.Seq2[int, error] { return r.db.scan(ctx, s) },
			RebuildEvery: 3 * time.Second,
		}
	}
	return cfg
}

// close may be called again.
func (p *process) close() {
	p.stopping.Store(true)
	// A virtual clock stops for as long as a goroutine waits for a mutex, and Close may wait
	// for one that is held across a call to Redis. So no reply must need time to arrive.
	p.links.delay(0)
	time.Sleep(virtualPace.roundTrip)
	for _, c := range p.caches {
		if c != nil {
			_ = c.Close()
		}
	}
	_ = p.markers.Close()
	_ = p.origin.Close()
	_ = p.store.Close()
}

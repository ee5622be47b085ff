// Package dashboard serves a live, read-only page about the caches, origins and
// connection pools of one process or of its whole fleet, and the same figures as JSON.
//
//	d := dashboard.New(dashboard.Config{Store: store})
//	defer d.Close()
//	dashboard.AddCache(d, cache)
//	d.AddOrigin(origin)
//	d.AddDB("orders", db)
//	mux.Handle("/debug/levee", d)
//
// It has no access control of its own, and shows keys and errors unless
// Config.HideKeys is set. All functions are safe for concurrent use.
package dashboard

import (
	"cmp"
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
	"github.com/levee/levee/internal/inside"
	"github.com/levee/levee/internal/status"
)

// Config sets up a [Dashboard]. Every field is optional.
type Config struct {
	// Title heads the page. The default is "levee".
	Title string
	// Note is shown under the title.
	Note string
	// Store is the Redis deployment whose link, outages and deferred writes are shown. With one,
	// the page can switch to every process on that Redis and prefix.
	Store *levee.Store
	// HideKeys leaves the text of keys out of the page and the JSON, and that of
	// errors too, since an error can quote a key. Rates and times are still shown.
	HideKeys bool
}

// A Dashboard is an [net/http.Handler]. It keeps the last five minutes of its process whether
// or not anyone is looking, so a page opened after an outage shows it.
type Dashboard struct {
	cfg     Config
	views   []view // the first is the default
	started time.Time
	own     board

	running context.Context // ends at Close
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu    sync.Mutex
	fleet *fleetView // nil while nobody looks at it
}

// A view is what a page is about.
type view string

const (
	ofProcess view = "process"
	ofFleet   view = "fleet"
)

// New returns a Dashboard, which takes samples in the background until Close.
func New(cfg Config) *Dashboard {
	d := newWithViews(cfg, ofProcess)
	if cfg.Store != nil {
		d.own.store, d.views = watchStore(cfg.Store, d.now()), append(d.views, ofFleet)
	}
	d.workers.Go(func() { d.sampleOwn(d.running) })
	return d
}

// NewFleet returns a Dashboard that shows only the fleet on cfg.Store, which is required, and
// watches that until Close. The Store does not count as a process of the fleet.
func NewFleet(cfg Config) *Dashboard {
	if cfg.Store == nil {
		panic("dashboard: NewFleet needs Config.Store")
	}
	inside.OfStore(cfg.Store).Roll.Silence()
	d := newWithViews(cfg, ofFleet)
	d.watchFleet()
	return d
}

func newWithViews(cfg Config, views ...view) *Dashboard {
	cfg.Title = cmp.Or(cfg.Title, "levee")
	d := &Dashboard{cfg: cfg, views: views, started: time.Now()}
	d.running, d.stop = context.WithCancel(context.Background())
	return d
}

// fleetLingers is how long a service goes on watching its fleet after the last request for that.
const fleetLingers = instant(maxSamples) * sampleMillis

// watchFleet returns the fleet's view, which it starts if there is none. It is nil after Close.
func (d *Dashboard) watchFleet() *fleetView {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.running.Err() != nil {
		return nil
	}
	if d.fleet == nil {
		v := newFleetView(d.cfg.Store, d.now)
		d.fleet = v
		d.workers.Go(func() { v.run(d.running, d.dropIdleFleet) })
	}
	d.fleet.askedAt = d.now()
	return d.fleet
}

func (d *Dashboard) dropIdleFleet() (dropped bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.views[0] != ofFleet && d.now()-d.fleet.askedAt > fleetLingers {
		d.fleet = nil
	}
	return d.fleet == nil
}

func (d *Dashboard) reportOf(ctx context.Context, shown view, since instant) report {
	var v *fleetView
	if shown == ofFleet {
		v = d.watchFleet()
	}
	if v == nil {
		return d.report(&d.own, since, func(r *report) { r.View = ofProcess })
	}
	select {
	case <-v.ready:
	case <-time.After(2 * time.Second): // Redis does not answer, which the report then says
	case <-ctx.Done():
	}
	return d.report(&v.board, since, v.addTo)
}

// AddCache shows the cache on d from now on. Adding it again does nothing.
// Its Origin is shown only if it is given to [Dashboard.AddOrigin].
func AddCache[K comparable, V any](d *Dashboard, cache *levee.Cache[K, V]) {
	d.own.mu.Lock()
	defer d.own.mu.Unlock()
	parts := inside.OfCache(cache)
	d.own.caches = enlist(d.own.caches, &cacheWatch{
		identity: identity{cache.Name(), cache}, origin: parts.Origin, history: history[cacheSample]{upTo: d.now()},
		read: func(now instant) (status.Cache, instant) { return parts.Status(), now }, growth: growthOf(parts.Counts),
	})
}

// AddOrigin shows the origin's loads against its permits, its queue and its health.
// Adding it again does nothing.
func (d *Dashboard) AddOrigin(origin *levee.Origin) {
	d.own.mu.Lock()
	defer d.own.mu.Unlock()
	parts := inside.OfOrigin(origin)
	first := parts.Status()
	d.own.origins = enlist(d.own.origins, &originWatch{
		identity: identity{first.Name, origin}, last: first, history: history[originSample]{upTo: d.now()},
		read: parts.Status, growth: growthOf(func() status.Counts { return parts.Status().Counts }), limits: parts.Limits,
	})
}

// AddDB shows the connection pool of db, which is never sent a query. It stands beside the
// origin that limits it, or else the one of its name. Adding it again does nothing.
func (d *Dashboard) AddDB(name string, db *sql.DB) {
	d.own.mu.Lock()
	defer d.own.mu.Unlock()
	d.own.pools = enlist(d.own.pools, watchPool(name, db, d.now()))
}

// AddFollower shows the follower's lag. Adding it again does nothing.
func (d *Dashboard) AddFollower(follower *follow.Follower) {
	d.own.mu.Lock()
	defer d.own.mu.Unlock()
	d.own.followers = enlist(d.own.followers, &followerWatch{identity{follower.Name(), follower}, inside.OfFollower(follower)})
}

// Close stops the sampling, and returns nil. Later requests get status 503.
// It closes nothing that was added. Call it before closing the Store, whose end
// would otherwise be shown as an outage.
func (d *Dashboard) Close() error {
	d.mu.Lock()
	d.stop()
	d.mu.Unlock()
	d.workers.Wait()
	return nil
}

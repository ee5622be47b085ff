// Package dashboard serves a live, read-only page about the caches, origins and
// connection pools of one process, and the same figures as JSON.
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
	"database/sql"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/levee/levee"
)

// Config sets up a [Dashboard]. Every field is optional.
type Config struct {
	// Title heads the page. The default is "levee".
	Title string
	// Store is the Redis deployment whose link, outages and deferred writes are shown.
	Store *levee.Store
	// HideKeys leaves the text of hot keys out of the page and the JSON, and that of
	// errors too, since an error can quote a key. Rates and times are still shown.
	HideKeys bool
}

// A Dashboard is an [net/http.Handler]. It keeps the last five minutes whether or not
// anyone is looking, so a page opened after an outage shows it.
type Dashboard struct {
	title    string
	hideKeys bool
	started  time.Time

	stop     func()
	stopping chan struct{}
	stopped  chan struct{}

	// No code of the user's, such as MarshalText or Error, runs under this lock.
	mu      sync.Mutex
	store   *storeWatch // nil without a Store
	caches  []*cacheWatch
	origins []*originWatch
	pools   []*poolWatch
	events  eventLog
}

// New returns a Dashboard, which takes samples in the background until Close.
func New(cfg Config) *Dashboard {
	d := &Dashboard{
		title: cmp.Or(cfg.Title, "levee"), hideKeys: cfg.HideKeys, started: time.Now(),
		stopping: make(chan struct{}), stopped: make(chan struct{}),
	}
	d.stop = sync.OnceFunc(func() { close(d.stopping) })
	if cfg.Store != nil {
		d.store = watchStore(cfg.Store, d.now())
	}
	go d.run()
	return d
}

// AddCache shows the cache on d from now on. Adding it again does nothing.
// Its Origin is shown only if it is given to [Dashboard.AddOrigin].
func AddCache[K comparable, V any](d *Dashboard, cache *levee.Cache[K, V]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.caches = enlist(d.caches, watchCache(cache, d.now()))
}

// AddOrigin shows the origin's loads against its permits, its queue and its breaker.
// Adding it again does nothing.
func (d *Dashboard) AddOrigin(origin *levee.Origin) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.origins = enlist(d.origins, watchOrigin(origin, d.now()))
}

// AddDB shows the connection pool of db, which is never sent a query.
// Adding it again does nothing.
func (d *Dashboard) AddDB(name string, db *sql.DB) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pools = enlist(d.pools, watchPool(name, db, d.now()))
}

// Close stops the sampling, and returns nil. Later requests get status 503.
// It closes nothing that was added. Call it before closing the Store, whose end
// would otherwise be shown as an outage.
func (d *Dashboard) Close() error {
	d.stop()
	<-d.stopped
	return nil
}

// An identity tells apart the things that are watched.
type identity struct {
	name    string
	subject any // a pointer, only ever compared
}

func (id *identity) id() *identity { return id }

// enlist adds w unless its subject is there already. Names are made unique, because
// the page and its events refer to things by name.
func enlist[W interface{ id() *identity }](list []W, w W) []W {
	id := w.id()
	if slices.ContainsFunc(list, func(old W) bool { return old.id().subject == id.subject }) {
		return list
	}
	given := id.name
	for n := 2; slices.ContainsFunc(list, func(old W) bool { return old.id().name == id.name }); n++ {
		id.name = fmt.Sprintf("%s (%d)", given, n)
	}
	return append(list, w)
}

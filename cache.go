package levee

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee/levee/internal/filter"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/hotkeys"
	"github.com/levee/levee/internal/keys"
	"github.com/levee/levee/internal/link"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/record"
	"github.com/levee/levee/internal/wire"
)

// A Cache reads values of one kind through a local tier and Redis to their origin.
type Cache[K comparable, V any] struct {
	cfg     Config[K, V]
	keys    *keys.Codec[K]
	origin  *Origin
	local   *local.Tier[K, V]
	flights *flight.Table[K, V]
	retries retries[K]
	lag     *lagClock
	count   *counters
	hot     *hotkeys.Sketch[K]
	pins    pins[K]
	filter  *filter.Filter // nil without Config.Filter
	audits  chan K         // unbuffered: it takes a key only when the audit is ready for one

	// These are nil without a Store.
	pipe    *pipe.Pipe
	names   wire.Cache
	topic   *link.Topic
	records *record.Records

	ctx     context.Context // of every flight; it ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup // loader calls, and the cache's own goroutines
	close   func()

	// Traffic decides how often these happen, so each is logged now and then.
	logUnreadable, logUnstorable, logLocker, logRefresh, logAudit rate.Sometimes
}

// spareFlights is how many keys a cache may be reading from Redis, or waiting for
// other processes to load, beyond those that the origin can run and queue.
const spareFlights = 1 << 16

// New returns a cache, or an error that names each wrong field.
// It does not wait for Redis.
func New[K comparable, V any](cfg Config[K, V]) (*Cache[K, V], error) {
	p := &problems{config: "Config"}
	cfg.resolve(p)
	keyCodec, err := keys.For[K]()
	if err != nil {
		p.errs = append(p.errs, fmt.Errorf("levee: the key type cannot be used: %w", err))
	}
	if cfg.Codec == nil {
		var lossy error
		if cfg.Codec, lossy = defaultCodec[V](); lossy != nil && cfg.Store != nil {
			p.add("Codec", "is required, as JSON would change the value: %v (set it to levee.JSON to accept that)", lossy)
		}
	}
	if cfg.Store != nil && cfg.Store.closed.Load() {
		p.errs = append(p.errs, fmt.Errorf("%w: Config.Store", ErrClosed))
	}
	if err := p.err(); err != nil {
		return nil, err
	}

	c := &Cache[K, V]{cfg: cfg, keys: keyCodec, origin: cfg.Origin, lag: newLagClock(cfg.ReplicaLag), count: new(counters)}
	if c.origin == nil {
		if c.origin, err = NewOrigin(OriginConfig{Logger: cfg.Logger}); err != nil {
			return nil, err
		}
	}
	c.local = local.New[K, V](local.Config{Entries: cfg.LocalSize, Bytes: cfg.LocalBytes, Stale: c.staleWindow()})
	c.flights = flight.NewTable(c.local, min(c.origin.cfg.MaxQueue, 1<<30)+min(c.origin.cfg.MaxLoads, spareFlights)+spareFlights)
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.close = sync.OnceFunc(c.shutDown)
	for _, s := range []*rate.Sometimes{&c.logUnreadable, &c.logUnstorable, &c.logLocker, &c.logRefresh, &c.logAudit} {
		s.Interval = time.Minute
	}
	c.hot, c.filter, c.audits = hotkeys.New[K](), c.newFilter(), make(chan K)
	c.pins = pins[K]{news: make(chan struct{}, 1), all: make(map[K]*pin)}
	c.start()
	return c, nil
}

// start joins the fleet and begins the background work.
func (c *Cache[K, V]) start() {
	if s := c.cfg.Store; s != nil {
		c.pipe, c.names = s.pipe, s.names.Cache(c.cfg.Name)
		c.records = record.New(c.names, c.cfg.Version, s.cfg.LeaseTTL)
		c.topic = s.link.Attach(c.names, c.cfg.ReplicaLag, c.filter != nil, listener[K, V]{c})
	}
	c.workers.Go(c.watchHotKeys)
	c.workers.Go(c.keepPins)
	c.workers.Go(func() { c.local.Sweep(c.ctx) })
	if c.filter != nil {
		c.workers.Go(c.keepFilter)
		c.workers.Go(c.audit)
	}
}

// Name returns Config.Name.
func (c *Cache[K, V]) Name() string { return c.cfg.Name }

// WaitSynced waits until the cache is linked to Redis and its filter is in use. It
// returns at once if Redis refuses the user, and otherwise says what it was waiting
// for when ctx ends.
//
// A cache works without this call. Do not make it a readiness probe: an outage of
// Redis would then take down a service that could have carried on.
func (c *Cache[K, V]) WaitSynced(ctx context.Context) error {
	ctx, stop := c.untilClosed(ctx)
	defer stop()
	var err error
	if c.topic != nil {
		err = linkError("waiting for Redis", c.topic.WaitSynced(ctx))
	}
	if err == nil && c.filter != nil {
		err = linkError("waiting for the filter", c.filter.WaitInUse(ctx))
	}
	if c.closed() {
		return ErrClosed
	}
	return err
}

// untilClosed returns a context that also ends when the cache is closed.
func (c *Cache[K, V]) untilClosed(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	unhook := context.AfterFunc(c.ctx, cancel)
	return ctx, func() {
		unhook()
		cancel()
	}
}

func (c *Cache[K, V]) closed() bool { return c.ctx.Err() != nil }

// sleep reports false if the cache is closed first.
func (c *Cache[K, V]) sleep(d time.Duration) (open bool) {
	select {
	case <-time.After(d):
		return !c.closed()
	case <-c.ctx.Done():
		return false
	}
}

// Close cancels the cache's loads and gives back their leases. Calls that wait, and
// later ones, return [ErrClosed]. Deferred writes stay with the Store.
func (c *Cache[K, V]) Close() error {
	c.close()
	return nil
}

func (c *Cache[K, V]) shutDown() {
	c.cancel()
	<-c.flights.Close()
	if c.topic != nil {
		c.topic.Detach(listener[K, V]{c})
	}
	returned := make(chan struct{})
	go func() {
		c.workers.Wait()
		close(returned)
	}()
	select {
	case <-returned:
	case <-time.After(loadersOnClose):
	}
	if c.cfg.Origin == nil {
		c.origin.queue.Close()
	}
}

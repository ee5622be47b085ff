package levee

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee/levee/internal/audit"
	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/filter"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/freshness"
	"github.com/levee/levee/internal/hotkeys"
	"github.com/levee/levee/internal/keys"
	"github.com/levee/levee/internal/link"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/miss"
	"github.com/levee/levee/internal/pins"
	"github.com/levee/levee/internal/remote"
	"github.com/levee/levee/internal/tags"
	"github.com/levee/levee/internal/wire"
)

// A Cache reads values of one kind through a local tier and Redis to their origin.
type Cache[K comparable, V any] struct {
	cfg     Config[K, V]
	keys    *keys.Codec[K]
	local   *local.Tier[K, V]
	policy  *freshness.Policy[K, V]
	flights *flight.Table[K, V]
	misses  *miss.Resolver[K, V]
	remote  *remote.Tier[V]
	topic   topic
	tags    tags.Source
	writer  *Writer[K]
	origin  *Origin
	hot     *hotkeys.Sketch[K]
	pins    *pins.Schedule[K]
	count   *counters
	audit   *audit.Auditor[K, V] // nil without Config.Audit

	filter    *filter.Filter // nil without Config.Filter
	refusals  chan K         // unbuffered: it takes a key only when findHiddenRows is ready for one
	logHidden rate.Sometimes

	ctx       context.Context // ends at Close
	cancel    context.CancelFunc
	workers   sync.WaitGroup // the cache's own goroutines
	close     func()
	leaveRoll func()
}

// A topic is a cache's tie to the other processes: a *link.Topic, or link.Alone for a
// cache without a Store.
type topic interface {
	remote.Topic
	WaitSynced(ctx context.Context) error
	Invalidate(ctx context.Context, ids []string) error
	InvalidateAll(ctx context.Context) error
	AnyDeferred() bool
	Deferred(id string) bool
	RaisedAt() clock.Instant
	Confirm() (wait func() bool)
	Detach(link.Listener)
}

// New returns a cache, or an error that names each wrong field.
// It does not wait for Redis.
func New[K comparable, V any](cfg Config[K, V]) (*Cache[K, V], error) {
	p := &problems{config: "Config"}
	cfg.resolve(p)
	keyCodec, err := keys.For[K]()
	if err != nil {
		p.errs = append(p.errs, fmt.Errorf("levee: the key type cannot be used: %w", err))
	}
	cfg.Codec = resolveCodec(p, cfg.Codec, cfg.Store != nil)
	if cfg.Store != nil && cfg.Store.closed.Load() {
		p.errs = append(p.errs, fmt.Errorf("%w: Config.Store", ErrClosed))
	}
	if err := p.err(); err != nil {
		return nil, err
	}

	c := &Cache[K, V]{
		cfg: cfg, keys: keyCodec, origin: cfg.Origin, hot: hotkeys.New[K](), count: new(counters),
		refusals: make(chan K), logHidden: rate.Sometimes{Interval: time.Minute},
	}
	if c.origin == nil {
		if c.origin, err = NewOrigin(OriginConfig{Logger: cfg.Logger}); err != nil {
			return nil, err
		}
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.close = sync.OnceFunc(c.shutDown)
	c.wireLocal()
	c.wireRemote() // from here on, the listener is called
	c.wireMisses()
	c.leaveRoll = enrol(c)

	c.workers.Go(c.watchHotKeys)
	c.workers.Go(c.keepPins)
	c.workers.Go(func() { c.local.Sweep(c.ctx) })
	if c.filter != nil {
		c.workers.Go(c.keepFilter)
		c.workers.Go(c.findHiddenRows)
	}
	if c.audit != nil {
		c.workers.Go(func() { c.audit.Run(c.ctx) })
	}
	return c, nil
}

// spareFlights is how many keys a cache may be reading from Redis, or waiting for
// other processes to load, beyond those that the origin can run and queue. The table
// adds headroom for small and urgent calls.
const spareFlights = 1 << 16

// wireLocal builds the parts that live in this process alone.
func (c *Cache[K, V]) wireLocal() {
	cfg, limits := &c.cfg, &c.origin.cfg
	rules := freshness.Config[K, V]{
		TTL: cfg.TTL, TTLFunc: cfg.TTLFunc, Weigh: cfg.Weigh, NotFoundTTL: cfg.NotFoundTTL, Jitter: cfg.Jitter, RefreshAhead: cfg.RefreshAhead,
		StaleWhileRevalidate: cfg.StaleWhileRevalidate, StaleIfError: cfg.StaleIfError,
		SlideUpTo: cfg.SlideUpTo, ReplicaLag: cfg.ReplicaLag, LocalTTL: cfg.LocalTTL,
	}
	c.local = local.New[K, V](local.Config{Entries: cfg.LocalSize, Bytes: cfg.LocalBytes, Stale: rules.StaleWindow()})
	c.policy = freshness.New(rules, c.local)
	c.flights = flight.NewTable(c.local, min(limits.MaxQueue, 1<<30)+min(limits.MaxLoads, spareFlights)+spareFlights)
	c.pins = pins.New(pins.Config[K]{
		SetPinned: c.flights.SetPinned, DueAt: c.pinDueAt, Refresh: c.refreshPins, Retries: freshness.Retries,
	})
	c.filter, c.audit = c.newFilter(), newAuditor(c)
}

// wireRemote joins the fleet, if there is one.
func (c *Cache[K, V]) wireRemote() {
	cfg := &c.cfg
	tier := remote.Config[V]{Codec: cfg.Codec, NeedsSizes: cfg.weighsEncoding(), Log: cfg.Logger}
	c.topic = link.Alone{Listener: listener[K, V]{c}}
	if s := cfg.Store; s == nil {
		c.tags = link.TagsAlone{Own: tags.NewTable(defaultMaxTags)}
	} else {
		if c.tags, tier.HasTags = s.link.Tags(), cfg.Tags != nil; tier.HasTags {
			c.tags.Follow() // first, so that the topic is not ready without them
		}
		tier.Pipe, tier.Names, tier.LeaseTTL = s.pipe, s.names.Cache(cfg.Name), s.cfg.LeaseTTL
		tier.Version, tier.ReplicaLag, tier.Slides = cfg.Version, cfg.ReplicaLag, cfg.SlideUpTo > 0
		c.topic = s.link.Attach(tier.Names, cfg.ReplicaLag, c.filter != nil, listener[K, V]{c})
	}
	tier.Topic, tier.Tags = c.topic, c.tags
	c.writer = &Writer[K]{keys: c.keys, topic: c.topic, store: cfg.Store}
	c.remote = remote.New(tier)
}

func (c *Cache[K, V]) wireMisses() {
	cfg := &c.cfg
	path := miss.Config[K, V]{
		Name: cfg.Name, Local: c.local, Flights: c.flights, Policy: c.policy, Remote: c.remote, Origin: c.origin.runner,
		Load: (&loader[K, V]{cfg: cfg, log: &c.count.loads}).load, LoadFailed: c.count.loads.failed, MaxBatch: cfg.MaxBatch,
		FleetClearedAt: c.topic.RaisedAt, ConfirmWrites: c.topic.Confirm, Tags: c.tags, TagsOf: cfg.Tags,
		LoadContext: cfg.LoadContext, NeedsEncoding: cfg.weighsEncoding(), Log: cfg.Logger,
	}
	if cfg.Locker != nil {
		path.Lock = func(ctx context.Context, id string) (func(), error) {
			return cfg.Locker.Lock(ctx, wire.Escape(cfg.Name)+":"+id)
		}
	}
	c.misses = miss.New(c.ctx, path)
}

// Name returns Config.Name.
func (c *Cache[K, V]) Name() string { return c.cfg.Name }

// WaitSynced waits until the cache is linked to Redis and its filter is in use. It
// says what it was waiting for when ctx ends.
//
// A Store tries each shard before it uses it, at the start and after each outage, in one round
// trip. If it finds a wrong password, a missing right or command, a limit on scripts or the wrong
// kind of URL, WaitSynced and [Store.Flush] return the cause and its remedy at once, and the log
// names them once. The shard is then tried again twice a second.
//
// A cache works without this call. Do not make it a readiness probe: an outage of
// Redis would then take down a service that could have carried on.
func (c *Cache[K, V]) WaitSynced(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()

	err := linkError("waiting for Redis", c.topic.WaitSynced(ctx))
	if err == nil && c.filter != nil {
		err = linkError("waiting for the filter", c.filter.WaitInUse(ctx))
	}
	if c.closed() {
		return ErrClosed
	}
	return err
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

// Close cancels the cache's loads and gives back their leases, and waits for the values
// that are on their way to Redis. Calls that wait, and later ones, return [ErrClosed].
// Deferred writes stay with the Store.
func (c *Cache[K, V]) Close() error {
	c.close()
	return nil
}

func (c *Cache[K, V]) shutDown() {
	c.leaveRoll()
	c.cancel()
	<-c.flights.Close()
	c.misses.Retire()
	c.topic.Detach(listener[K, V]{c})
	returned := make(chan struct{})
	go func() {
		c.workers.Wait() // first, as the audit starts loads without a flight
		c.misses.Wait()
		close(returned)
	}()
	select {
	case <-returned:
	case <-time.After(loadersOnClose):
	}
	if c.cfg.Origin == nil {
		c.origin.runner.Queue().Close()
	}
}

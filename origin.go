package levee

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/fleet"
	"github.com/levee/levee/internal/origin"
	"github.com/levee/levee/internal/sqlpool"
)

// OriginConfig sets up an [Origin].
//
// # The breaker
//
// Each key, each cache and [Origin.Do] is judged by its own loads. What is stopped gets
// [ErrOverloaded], or a stale copy, and is tried again every BreakFor until a load succeeds.
// All but the first of these set [OriginStats.BreakerOpen]:
//
//   - A key is stopped if it fails ten times in a row, or times out twice.
//   - Each key or batch that has failed is stopped if BreakAt of a cache's last 10 to 64 loads
//     fail, but of only a few keys, or if one key times out twice while nothing in its cache
//     succeeds.
//   - A cache is stopped if BreakAt of those loads fail, counting each failing key once, and Do
//     if BreakAt of its last 10 to 64 calls fail.
//   - A cache, or Do, is stopped if loads of different keys, or calls, take about two Timeouts in
//     all to fail, and none succeeds for half a Timeout.
//   - Do is stopped if its callers keep giving up for a whole Timeout, in which no load of the
//     Origin succeeds.
//   - Everything is stopped if loaders that ignore their context hold every permit, BreakFor past
//     their Timeout, until one returns.
//
// While nothing succeeds in any cache, three failures of its own, or one slow one, can be enough
// to stop each. With Timeout [Off], nothing counts as a hang.
//
// A batch that fails does not say which key is at fault, so it is stopped as a whole, and other
// batches may still have some of its keys. Once ten different ones have failed again within
// BreakFor, every batch with a key of a failed one waits. While the whole cache is stopped, a
// batch that keeps failing is tried only every second BreakFor. To have a bad row stop no other
// key, name it in a [BatchError].
//
// A read that a loader makes is judged with the cache that it reads. If the loader returns or
// wraps that read's error, or the ErrOverloaded of a nested Do, its own load counts neither way;
// its own Timeout still counts. The calls of Do inside a cache's loader are judged by that
// loader's keys, apart from other calls of Do. The load that tries a stopped cache again may
// read anything on its Origin, and fails if that does.
type OriginConfig struct {
	// Name is the same in every process that shares the budget. FleetMaxLoads needs it.
	Name string
	// MaxLoads is the most loads at once in this process. The default is 32, or
	// with FleetMaxLoads whatever the fleet's budget allows.
	MaxLoads int
	// FleetMaxLoads is the most loads at once in all processes together, however many
	// they are. Its permits go where the demand is. Processes that disagree on it use the lowest.
	FleetMaxLoads int
	// Strict chooses the budget over availability: no load runs without a permit. A process
	// that cannot reach Redis, and has no permit or has been cut off for 8 s, serves stale
	// copies or sheds. Without Strict it keeps its share, or runs one load if it has none.
	Strict bool
	// Store keeps the fleet's ledger. FleetMaxLoads needs it.
	Store *Store
	// Rate is the most loads started per second in this process.
	Rate float64
	// MaxQueue is the most loads that wait for a permit. The default is 10,000.
	// With Off, a load that cannot start at once is shed, unless it waits only for the fleet
	// to hand over a permit that this process is due: its seat, or one if it runs nothing.
	MaxQueue int
	// MaxWait is how long a caller's load waits for a permit. The default is 2 s.
	// With Off, it waits as long as its callers do. Otherwise a key that a Filter does not
	// know, and cannot refuse for now, waits only 100 ms and then counts as ShedQueueFull.
	MaxWait time.Duration
	// Timeout bounds one load. The default is 10 s. A loader that ignores it keeps
	// its permit until it returns.
	Timeout time.Duration
	// BreakAt is the share of recent loads that must fail to open the breaker: of the
	// last 64, and at least 10, or fewer if they hang. Each cache is judged by its own loads,
	// and so is Do. A key that keeps failing is stopped alone. The default is 0.5.
	BreakAt float64
	// BreakFor is how long the breaker stays open before one load probes what it has stopped.
	// The default is 2 s.
	BreakFor time.Duration
	// IsFailure says which errors the breaker counts. The default is all. It is not
	// asked about a not-found or a caller's own cancellation, which never count. A nested
	// read's error counts against the cache that was read, and not the loader that returns it.
	//
	// Leave out the errors that show a database in good health. For PostgreSQL's violated
	// constraints, that is:
	//
	//	var pg *pgconn.PgError
	//	return !errors.As(err, &pg) || !strings.HasPrefix(pg.Code, "23")
	IsFailure func(error) bool
	// Logger is slog.Default() by default.
	Logger *slog.Logger
}

func (cfg *OriginConfig) resolve() error {
	p := &problems{config: "OriginConfig"}
	setting(p, "FleetMaxLoads", &cfg.FleetMaxLoads, 0, 0)
	setting(p, "MaxLoads", &cfg.MaxLoads, cmp.Or(cfg.FleetMaxLoads, 32), math.MaxInt32)
	cfg.FleetMaxLoads, cfg.MaxLoads = min(cfg.FleetMaxLoads, math.MaxInt32), min(cfg.MaxLoads, math.MaxInt32)
	setting(p, "Rate", &cfg.Rate, 0, 0)
	setting(p, "MaxQueue", &cfg.MaxQueue, 10_000, 0)
	setting(p, "MaxWait", &cfg.MaxWait, 2*time.Second, Forever)
	setting(p, "Timeout", &cfg.Timeout, 10*time.Second, Forever)
	if cfg.BreakAt > 1 {
		p.add("BreakAt", "is %v; it must be at most 1", cfg.BreakAt)
	}
	setting(p, "BreakAt", &cfg.BreakAt, 0.5, 2)
	required(p, "BreakFor", &cfg.BreakFor, 2*time.Second)
	unitGiven(p, "MaxWait", cfg.MaxWait)
	unitGiven(p, "Timeout", cfg.Timeout)
	unitGiven(p, "BreakFor", cfg.BreakFor)
	if cfg.FleetMaxLoads > 0 && cfg.Name == "" {
		p.add("Name", "is required with FleetMaxLoads")
	}
	if cfg.FleetMaxLoads > 0 && cfg.Store == nil {
		p.add("Store", "is required with FleetMaxLoads")
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	if cfg.Name != "" {
		cfg.Logger = cfg.Logger.With("origin", cfg.Name)
	}
	return p.err()
}

// An Origin is one database and its load budget, shared by the caches in front of it.
type Origin struct {
	cfg    OriginConfig
	runner *origin.Origin
	member *fleet.Member // nil without FleetMaxLoads
	pools  *sqlpool.Set
	scans  chan struct{} // holds a token while a filter's scan runs
	closed atomic.Bool
	close  func()

	leaveRoll func() // nil without a Store
}

// loadersOnClose is how long Close waits for loaders that are still running.
const loadersOnClose = time.Second

// NewOrigin returns an Origin, or an error that names each wrong field.
func NewOrigin(cfg OriginConfig) (*Origin, error) {
	mostPermits := cmp.Or(cfg.MaxLoads, math.MaxInt32) // an override may raise the budget
	if err := cfg.resolve(); err != nil {
		return nil, err
	}
	mostPermits = min(max(mostPermits, cfg.MaxLoads), math.MaxInt32)
	o := &Origin{cfg: cfg, scans: make(chan struct{}, 1)}
	o.close = sync.OnceFunc(o.shutDown)
	limits := origin.QueueConfig{Limit: cfg.MaxLoads, MaxQueue: cfg.MaxQueue, MaxWait: cfg.MaxWait, Rate: cfg.Rate}
	if cfg.FleetMaxLoads > 0 {
		limits.Limit, limits.InFleet = 0, true // until the ledger grants some
	}
	o.pools = sqlpool.NewSet(limits.Limit)
	o.runner = origin.New(origin.Config{
		QueueConfig: limits, Timeout: cfg.Timeout, BreakAt: cfg.BreakAt, BreakFor: cfg.BreakFor, IsFailure: cfg.IsFailure, Log: cfg.Logger,
	})
	if cfg.FleetMaxLoads > 0 {
		o.member = o.fleet().Join(o.runner.Queue(), mostPermits, o.pools)
	}
	if cfg.Store != nil {
		o.leaveRoll = o.enrol(cfg.Store)
	}
	return o, nil
}

func (o *Origin) fleet() fleet.Fleet {
	s := o.cfg.Store
	return fleet.Fleet{
		Pipe: s.pipe, Link: s.link, Names: s.names, Log: o.cfg.Logger,
		Origin: o.cfg.Name, Limit: o.cfg.FleetMaxLoads, Strict: o.cfg.Strict,
	}
}

// Name returns OriginConfig.Name.
func (o *Origin) Name() string { return o.cfg.Name }

// Do runs fn, which is not cached, under the same budget, breaker and timeout as
// loads. Inside a loader it borrows the loader's permit.
//
// Do returns when ctx ends even if fn does not, so after an error fn may still be
// running. A panic in fn is returned as an error. If fn runs on a permit that was borrowed
// from another process, and Redis is lost or that process falls silent, its context is
// cancelled, as at its Timeout. The caches' loads are cancelled first, and fn is never repeated.
// Do returns [ErrOverloaded] of its own only if it has not called fn.
func (o *Origin) Do(ctx context.Context, fn func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return o.runner.Do(ctx, fn)
}

// Override sets the whole fleet's FleetMaxLoads, up or down, for a time of at most 24 hours.
// Zero loads ends an override, and the latest one wins. It returns an error if Redis
// cannot be reached. Loads that are running when the budget is lowered go on to their end.
func (o *Origin) Override(ctx context.Context, fleetMaxLoads int, lasts time.Duration) error {
	if o.member == nil {
		return errors.New("levee: Override needs an Origin with FleetMaxLoads")
	}
	if err := fleet.CheckOverride(fleetMaxLoads, lasts); err != nil {
		return fmt.Errorf("levee: %w", err)
	}
	if o.closed.Load() || o.cfg.Store.closed.Load() {
		return ErrClosed
	}
	if err := o.member.Override(ctx, fleetMaxLoads, lasts); err != nil {
		return fmt.Errorf("levee: overriding the budget: %w", err)
	}
	return nil
}

// admitScan makes room for the scan of a filter, one at a time. The scan must run under
// the context that it returns.
func (o *Origin) admitScan(ctx context.Context) (_ context.Context, release func(), err error) {
	select {
	case o.scans <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	// A scan is long, so it does not take the only permit there is unless it must. It queues
	// as a caller, or the flood that it is to stop would keep it from starting.
	var permit *origin.Permit
	leave := func() {}
	if o.member != nil {
		o.member.Refresh(ctx) // a process that has just started does not know the budget in force
	}
	switch {
	case o.member != nil && (o.cfg.Strict || o.member.View().Limit > 1):
		permit, leave, err = o.fleet().JoinAsScan(ctx)
	case o.member == nil && (o.cfg.Strict || o.cfg.MaxLoads > 1):
		permit, err = o.runner.Acquire(ctx, origin.Need{Class: origin.Caller})
	default:
		return ctx, func() { <-o.scans }, nil
	}
	if err != nil {
		<-o.scans
		return nil, nil, err
	}
	ctx, stop := permit.Context(ctx)
	return ctx, func() {
		stop()
		permit.Release()
		leave()
		<-o.scans
	}, nil
}

// Close sheds what waits, gives running loads a second to end, and hands this process's
// permits back to the fleet. A load that runs on keeps its permit for as long as the
// Store stays open. Close the Origin's caches first.
func (o *Origin) Close() error {
	o.close()
	return nil
}

func (o *Origin) shutDown() {
	o.closed.Store(true)
	select {
	case <-o.runner.Queue().Close():
	case <-time.After(loadersOnClose):
	}
	o.pools.Close() // before the permits go to other processes
	if o.member != nil {
		o.member.Leave()
	}
	if o.leaveRoll != nil {
		o.leaveRoll()
	}
}

// OriginStats is a reading of an [Origin] in this process.
type OriginStats struct {
	// Limit is how many loads may run now: MaxLoads, or the permits that this process has
	// of FleetMaxLoads. It can be zero in a process that has had no need of one.
	Limit int
	// Running is how many permits are taken now, and PeakRunning the most there have been.
	Running, PeakRunning int
	// Queued is how many loads wait for a permit now.
	Queued int
	// FleetLimit is the override or else the lowest FleetMaxLoads in the fleet, and Processes
	// how many share it, as last seen. Both are zero without FleetMaxLoads.
	FleetLimit, Processes int
	// BreakerOpen is whether loads of any cache, or calls of Do, are now refused, bar a
	// probe. It stays false while the breaker stops only a key that keeps failing.
	BreakerOpen bool

	// Loads counts the loader calls and calls of Do that have started.
	Loads uint64
	// Failures counts those that the breaker took for failures.
	Failures uint64
	// Timeouts counts those that ran past Timeout.
	Timeouts uint64
	// These count the loads that were shed, by reason.
	ShedQueueFull, ShedWaited, ShedBreakerOpen uint64
	// BreakerOpenings counts the times that the breaker has opened.
	BreakerOpenings uint64
}

// Stats reads the Origin's state and counters.
func (o *Origin) Stats() OriginStats {
	r := o.runner.Stats()
	s := OriginStats{
		Limit: r.Limit, Running: r.Running, PeakRunning: r.Peak, Queued: r.Queued, BreakerOpen: r.BreakerOpen,
		Loads: r.Loads, Failures: r.Failures, Timeouts: r.Timeouts, BreakerOpenings: r.BreakerOpenings,
		ShedQueueFull: r.ShedFull, ShedWaited: r.ShedWaited, ShedBreakerOpen: r.ShedBreakerOpen,
	}
	if o.member != nil {
		seen := o.member.View()
		s.Processes, s.FleetLimit = seen.Processes, seen.Limit
	}
	return s
}

// Package follow invalidates caches from the changes in their database, whoever makes them.
//
//	follower, err := follow.Start(ctx, follow.Config{
//		Name:   "shop",
//		Store:  store,
//		Source: pglog.New(pglog.Config{URL: url}),
//		Rules: []follow.Rule{
//			follow.Keys(prices, "product", "id"),
//			follow.Tag(store, "product", "tenant:{tenant_id}"),
//		},
//	})
//
// Every committed change to a table that has a rule is invalidated, or else [Stats] says that the
// follower is behind. Any number of processes may run the same follower, and one is active.
// [Setup] gives the SQL that an administrator must run first.
//
// The sources are in the packages outbox, pglog and binlog. docs/follow.md compares them.
package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/inside"
	"github.com/levee/levee/internal/status"
)

// A Follower is this process's part in following one database.
type Follower struct {
	*plan
	fleet    fleet
	state    state
	count    counters
	started  clock.Instant
	patience time.Duration // see defaultPatience
	probeNow chan struct{}

	clearLogs    *rate.Limiter
	logTolerated rate.Sometimes

	stop    context.CancelFunc
	stopped chan struct{}
}

type counters struct{ rows, invalidations, clears atomic.Uint64 }

// Start makes the checks of [Check] under ctx, and returns a follower that runs until Close.
// It does not wait for Redis.
func Start(ctx context.Context, cfg Config) (*Follower, error) {
	return start(ctx, cfg, defaultPatience)
}

func start(ctx context.Context, cfg Config, patience time.Duration) (*Follower, error) {
	p, err := newPlan(cfg)
	if err == nil {
		err = p.check(ctx)
	}
	if err != nil {
		return nil, err
	}
	f := &Follower{
		plan: p, fleet: newFleet(cfg.Store, p), state: state{log: p.log, changed: make(chan struct{})},
		started: clock.Now(), patience: patience, probeNow: make(chan struct{}, 1), stopped: make(chan struct{}),
		clearLogs: rate.NewLimiter(rate.Every(10*time.Second), 10), logTolerated: rate.Sometimes{Interval: 10 * time.Minute},
	}
	ctx, f.stop = context.WithCancel(context.Background())
	go func() {
		defer close(f.stopped)
		if cfg.Store != nil {
			defer inside.OfStore(cfg.Store).Roll.Add(func(p *status.Process) { p.Followers = append(p.Followers, f.status()) })()
		}
		f.run(ctx)
	}()
	return f, nil
}

// Name returns Config.Name.
func (f *Follower) Name() string { return f.name }

// WaitCaughtUp waits until every commit from before the call has been invalidated, by whichever
// process is active. If ctx ends first, the error says what the follower's problem is.
func (f *Follower) WaitCaughtUp(ctx context.Context) error {
	called := clock.Now()
	select {
	case f.probeNow <- struct{}{}:
	default:
	}
	for {
		at, changed := f.state.current()
		if at >= called {
			f.fleet.catchUp(ctx)
			return nil
		}
		select {
		case <-changed:
		case <-f.stopped:
			return levee.ErrClosed
		case <-ctx.Done():
			return fmt.Errorf("follow: waiting to catch up: %w", errors.Join(ctx.Err(), f.Stats().Problem))
		}
	}
}

// Close stops the follower, and hands its turn to another process. Close it before its caches.
func (f *Follower) Close() error {
	f.stop()
	<-f.stopped
	return nil
}

// Stats is a reading of a [Follower].
type Stats struct {
	// Active is whether this process is the one that follows now.
	Active bool
	// Lag is an age above which every commit is known to have been invalidated, by any process.
	// It is measured once a second and passed on once a second, so up to 3 s means that all is well.
	// It counts from Start until it is known.
	Lag time.Duration
	// Problem is what keeps the follower behind now, here or in the active process, or nil.
	Problem error

	// These count what this process has done.
	Rows          uint64 // rows read, of which an update has an old and a new one
	Invalidations uint64 // keys and tags invalidated
	Clears        uint64 // times that a whole cache, or every tag, was invalidated
}

// Stats reads the follower's state and counters.
func (f *Follower) Stats() Stats {
	s := &f.state
	s.mu.Lock()
	defer s.mu.Unlock()
	return Stats{
		Active: s.active, Lag: clock.Now().Sub(cmp.Or(s.currentAt, f.started)), Problem: cmp.Or(s.problems[:]...),
		Rows: f.count.rows.Load(), Invalidations: f.count.invalidations.Load(), Clears: f.count.clears.Load(),
	}
}

func init() {
	inside.OfFollower = func(f any) func() status.Follower { return f.(*Follower).status }
}

// status is Stats for a dashboard.
func (f *Follower) status() status.Follower {
	s := f.Stats()
	return status.Follower{
		Name: f.name, Active: s.Active, Lag: s.Lag.Milliseconds(), Problem: status.ErrorText(s.Problem), Rows: s.Rows, Clears: s.Clears,
	}
}

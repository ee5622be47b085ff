// Package origin decides which loads may run against a database, and runs them: a
// queue for permits, a breaker, and a timeout that holds whatever the loader does.
package origin

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
)

// Config sets up an Origin.
type Config struct {
	QueueConfig
	Timeout   time.Duration // of one load
	BreakAt   float64       // share of failures that opens the breaker; above 1, it never opens
	BreakFor  time.Duration
	IsFailure func(error) bool // the user's; nil counts every error
	Log       *slog.Logger
}

// An Origin is one database, as one process sees it.
type Origin struct {
	cfg     Config
	queue   *Queue
	breaker breaker
	calls   Source // of Do, outside any load

	loads, successes, failures, timeouts, shedBreakerOpen atomic.Uint64
}

// New returns an Origin.
func New(cfg Config) *Origin {
	return &Origin{cfg: cfg, queue: NewQueue(cfg.QueueConfig), calls: Source{Name: "Do"}, breaker: breaker{
		at: cfg.BreakAt, openFor: cfg.BreakFor, timeout: cfg.Timeout, notClosed: make(map[*Source]struct{}),
		onChange: func(open bool, stops string) {
			if open {
				cfg.Log.Warn("levee: the origin is failing; its breaker is open", "for", stops)
			} else {
				cfg.Log.Info("levee: the origin has recovered; its breaker is closed", "for", stops)
			}
		},
	}}
}

// Queue returns the origin's queue.
func (o *Origin) Queue() *Queue { return o.queue }

// Admit says whether a load of the keys may enter the queue. It may not if the breaker would
// refuse it at the end of its wait. With ids left out, Run may refuse what Admit has let in.
func (o *Origin) Admit(need Need, from *Source, ids []string) error {
	var admitted bool
	if len(need.Loans) == 0 {
		admitted = o.breaker.admit(from, ids, o.stalled())
	} else { // it can borrow a permit, so a stall does not hold it up
		admitted = need.ForProbe() || o.Healthy(from, ids)
	}
	if !admitted {
		return o.refuse()
	}
	return nil
}

// Healthy reports whether the breaker lets a load of the keys through now.
func (o *Origin) Healthy(from *Source, ids []string) bool { return !o.breaker.wouldRefuse(from, ids) }

// Retire forgets a source that will load no more, so that its breaker does not stay open.
func (o *Origin) Retire(s *Source) { o.breaker.retire(s) }

func (o *Origin) refuse() error {
	o.shedBreakerOpen.Add(1)
	return errs.Overloaded(errBreakerOpen)
}

// LongestLoad is how long a load can take from its first request for a permit.
func (o *Origin) LongestLoad() time.Duration {
	return clock.Instant(0).Add(o.cfg.MaxWait).Add(o.cfg.Timeout).Sub(0)
}

// WithTimeout returns a context that ends after the time that one load may take.
func (o *Origin) WithTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if o.cfg.Timeout == clock.Forever {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, o.cfg.Timeout)
}

// Do runs fn under the budget, as a caller. Inside a load it may borrow that load's permit.
// It never calls fn twice, so it may fail if the permit is withdrawn.
func (o *Origin) Do(ctx context.Context, fn func(context.Context) error) (err error) {
	load := &Load{Parent: LoadOf(ctx), For: RequesterOf(ctx), Source: &o.calls}
	defer func() {
		if load.passedOn || !load.started {
			load.Parent.NoteNestedError(err)
		}
	}()
	need := Need{Class: load.For.Class}
	if load.For.Tenant != "" {
		need.Tenants = []string{load.For.Tenant}
	}
	if loan := load.Parent.Lend(o); loan != nil {
		need.Loans, load.ForProbe = []*Loan{loan}, loan.load.probing
		load.Source, load.IDs = o.breaker.callsInside(loan.load.Source), loan.load.IDs
		defer loan.end(0) // Run has given fn its moment to return
	}
	if err = o.Admit(need, load.Source, load.IDs); err != nil {
		return err
	}
	if load.Permit, err = o.queue.Acquire(ctx, need); err != nil {
		return err
	}
	load.Permit.once.Store(true)
	_, err = Run(ctx, o, load, func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx) })
	if err != nil && load.Withdrawn() && load.Parent != nil {
		load.Parent.lostNested.Store(true)
	}
	return err
}

// Acquire waits for a permit, for work that has nothing to prepare and is no load. It belongs
// to no source, so the breaker refuses it only during a stall.
func (o *Origin) Acquire(ctx context.Context, need Need) (*Permit, error) {
	if err := o.Admit(need, nil, nil); err != nil {
		return nil, err
	}
	return o.queue.Acquire(ctx, need)
}

// Stats is a reading of an Origin.
type Stats struct {
	Usage
	BreakerOpen                                                            bool
	Loads, Successes, Failures, Timeouts, ShedBreakerOpen, BreakerOpenings uint64
}

// Stats reads the origin's state and counters.
func (o *Origin) Stats() Stats {
	s := Stats{
		Usage: o.queue.Usage(), ShedBreakerOpen: o.shedBreakerOpen.Load(),
		Loads: o.loads.Load(), Successes: o.successes.Load(), Failures: o.failures.Load(), Timeouts: o.timeouts.Load(),
	}
	s.BreakerOpen, s.BreakerOpenings = o.breaker.state(o.stalled())
	return s
}

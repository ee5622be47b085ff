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

	loads, failures, timeouts, shedBreakerOpen atomic.Uint64
}

// New returns an Origin.
func New(cfg Config) *Origin {
	return &Origin{cfg: cfg, queue: NewQueue(cfg.QueueConfig), breaker: breaker{
		at: cfg.BreakAt, openFor: cfg.BreakFor,
		onChange: func(open bool) {
			if open {
				cfg.Log.Warn("levee: the origin is failing; its breaker is open")
			} else {
				cfg.Log.Info("levee: the origin has recovered; its breaker is closed")
			}
		},
	}}
}

// Queue returns the origin's queue.
func (o *Origin) Queue() *Queue { return o.queue }

// Admit says whether a load may enter the queue. It may not if the breaker would
// refuse it at the end of its wait.
func (o *Origin) Admit(need Need) error {
	if len(need.Lenders) == 0 && o.breaker.wouldRefuse() {
		return o.refuse()
	}
	return nil
}

// Healthy reports whether the breaker lets loads through now.
func (o *Origin) Healthy() bool { return !o.breaker.wouldRefuse() }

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

// Do runs fn under the budget, as a caller. Inside a load it borrows that load's permit.
func (o *Origin) Do(ctx context.Context, fn func(context.Context) error) error {
	load, need := &Load{Parent: LoadOf(ctx)}, Need{Class: Caller}
	if lender := load.Parent.Lender(o); lender != nil {
		need.Lenders, load.Nested = []*Permit{lender}, true
	}
	var err error
	if load.Permit, err = o.Acquire(ctx, need); err != nil {
		return err
	}
	_, err = Run(ctx, o, load, func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx) })
	return err
}

// Acquire waits for a permit, for work that has nothing to prepare.
func (o *Origin) Acquire(ctx context.Context, need Need) (*Permit, error) {
	if err := o.Admit(need); err != nil {
		return nil, err
	}
	return o.queue.Acquire(ctx, need)
}

// Stats is a reading of an Origin.
type Stats struct {
	Usage
	BreakerOpen                                                 bool
	Loads, Failures, Timeouts, ShedBreakerOpen, BreakerOpenings uint64
}

// Stats reads the origin's state and counters.
func (o *Origin) Stats() Stats {
	s := Stats{
		Usage: o.queue.Usage(), ShedBreakerOpen: o.shedBreakerOpen.Load(),
		Loads: o.loads.Load(), Failures: o.failures.Load(), Timeouts: o.timeouts.Load(),
	}
	s.BreakerOpen, s.BreakerOpenings = o.breaker.state()
	return s
}

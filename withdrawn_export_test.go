package levee

import "github.com/levee/levee/internal/origin"

// WithdrawablePermits makes an Origin that has no caches yet behave as in a fleet, and returns
// its queue, so that a test can play the fleet's part.
func WithdrawablePermits(o *Origin) *origin.Queue {
	cfg := &o.cfg
	o.runner = origin.New(origin.Config{
		QueueConfig: origin.QueueConfig{Limit: cfg.MaxLoads, MaxQueue: cfg.MaxQueue, MaxWait: cfg.MaxWait, InFleet: true},
		Timeout:     cfg.Timeout, BreakAt: cfg.BreakAt, BreakFor: cfg.BreakFor, Log: cfg.Logger,
	})
	return o.runner.Queue()
}

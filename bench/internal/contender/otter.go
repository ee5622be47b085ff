package contender

import (
	"context"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/levee/levee/bench/internal/work"
)

func openOtter(_ context.Context, s Setup) (*Client, error) { return bareOtter(s, nil) }

// openOtterCoarse never reads the time in a hit, and may serve a value up to a
// second past its expiry. The clock stops by itself once it is unreachable.
func openOtterCoarse(_ context.Context, s Setup) (*Client, error) {
	return bareOtter(s, otter.NewCoarseClock(time.Second))
}

func bareOtter(s Setup, clock otter.Clock) (*Client, error) {
	c, err := otter.New(&otter.Options[string, work.Product]{
		MaximumSize:      s.LocalSize,
		ExpiryCalculator: otter.ExpiryWriting[string, work.Product](TTL),
		Clock:            clock,
	})
	if err != nil {
		return nil, err
	}
	return &Client{
		Get: func(ctx context.Context, key string) (work.Product, error) {
			if p, ok := c.GetIfPresent(key); ok {
				return p, nil
			}
			p, err := s.DB.Load(ctx, key)
			if err == nil {
				c.Set(key, p)
			}
			return p, err
		},
		Close: func() { c.StopAllGoroutines() },
	}, nil
}

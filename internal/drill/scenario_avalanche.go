package drill

import (
	"context"
	"fmt"
	"time"

	"github.com/levee/levee/internal/drill/orders"
)

const (
	avalancheKeys   = 2000
	avalancheTTL    = 1500 * time.Millisecond
	avalancheLength = 3 * time.Second
)

var avalanche = scenario{
	name: "avalanche",
	story: func(s Shape, t orders.Table) string {
		return fmt.Sprintf("%d keys are filled together with a TTL of %v, then read %s a second for %v.",
			min(avalancheKeys, t.Users()), avalancheTTL, counted(s.Rate, "time"), avalancheLength)
	},
	// The fill ends cueTime before play, so this is when the last key of it expires.
	fault:      func(Shape) Fault { return Fault{"TTL has ended", avalancheTTL - cueTime, avalancheTTL - cueTime} },
	strategies: []strategy{unprotected, jittered, budgetOnly, recommended},
	ttl:        avalancheTTL,
	prepare:    []step{fill(avalancheKeys)},
	play: func(ctx context.Context, w *worker, start time.Time) {
		w.steady(ctx, start, avalancheLength, w.uniform(avalancheKeys))
	},
}

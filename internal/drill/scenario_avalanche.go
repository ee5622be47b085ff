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
		return fmt.Sprintf("%d keys are filled together with a TTL of %v, then read %d times a second for %v.",
			min(avalancheKeys, t.Users()), avalancheTTL, s.Rate, avalancheLength)
	},
	strategies: []strategy{unprotected, jittered, budgetOnly, recommended},
	ttl:        avalancheTTL,
	prepare:    []step{fill(avalancheKeys)},
	play: func(ctx context.Context, w *worker, start time.Time) {
		w.steady(ctx, start, avalancheLength, w.uniform(avalancheKeys))
	},
}

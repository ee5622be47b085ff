package drill

import (
	"context"
	"fmt"
	"time"

	"github.com/levee/levee/internal/drill/orders"
)

const stampedeTTL = time.Second

var stampede = scenario{
	name: "stampede",
	story: func(s Shape, _ orders.Table) string {
		return fmt.Sprintf("%d callers read one key just after its TTL of %v has run out.", s.Callers, stampedeTTL)
	},
	strategies: []strategy{unprotected, localLock, leaseOnly, staleCopy, zooKeeperLock, recommended},
	ttl:        stampedeTTL,
	prepare:    []step{fill(1), warm(1)},
	pause:      stampedeTTL + 50*time.Millisecond,
	play: func(ctx context.Context, w *worker, start time.Time) {
		w.burst(ctx, start, w.Callers, orders.User(0))
	},
}

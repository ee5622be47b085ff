package drill

import (
	"context"
	"fmt"
	"time"

	"github.com/levee/levee/internal/drill/orders"
)

// Times are counted from the fill.
const (
	stampedeTTL      = time.Second
	stampedeLastRead = 600 * time.Millisecond
	stampedeBurst    = stampedeTTL + 50*time.Millisecond
)

var stampede = scenario{
	name: "stampede",
	story: func(s Shape, _ orders.Table) string {
		return fmt.Sprintf("%s read one key just after its TTL of %v has run out. Each process last read it at %v.",
			counted(s.Callers, "caller"), stampedeTTL, stampedeLastRead)
	},
	fault:      func(Shape) Fault { return Fault{"TTL ends", stampedeTTL, stampedeTTL} },
	strategies: []strategy{unprotected, localLock, leaseOnly, staleCopy, zooKeeperLock, refreshAhead, pinned, recommended},
	ttl:        stampedeTTL,
	figures:    []figure{waited},
	prepare:    []step{fill(1), warm(1)},
	pause:      stampedeLastRead,
	play: func(ctx context.Context, w *worker, start time.Time) {
		// This read is the last of the warm-up, and no request. A refresh that it sets off is counted.
		if sleepUntil(ctx, start) {
			_, _ = w.cache.get(ctx, orders.User(0))
		}
		w.burst(ctx, start.Add(stampedeBurst-stampedeLastRead), w.Callers, orders.User(0))
	},
}

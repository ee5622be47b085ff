package drill

import (
	"context"
	"fmt"
	"time"

	"github.com/levee/levee/internal/drill/orders"
)

// The keys are few enough for the database to reload each once a TTL, so the
// trouble comes from the outage and not from the workload.
const (
	outageKeys   = 200
	outageTTL    = 4 * time.Second
	outageLength = 9 * time.Second
)

var outageSpan = span{From: time.Second, To: 6 * time.Second}

var outage = scenario{
	name: "outage",
	story: func(s Shape, t orders.Table) string {
		return fmt.Sprintf("%d warm keys with a TTL of %v are read %s a second for %v. %s",
			min(outageKeys, t.Users()), outageTTL, counted(s.Rate, "time"), outageLength, outageEvents(s))
	},
	fault:      func(s Shape) Fault { return Fault{"Redis " + outageKind(s), outageSpan.From, outageSpan.To} },
	strategies: []strategy{unprotected, recommended},
	ttl:        outageTTL,
	prepare:    []step{fill(outageKeys), warm(outageKeys)},
	play: func(ctx context.Context, w *worker, start time.Time) {
		w.steady(ctx, start, outageLength, w.zipf(outageKeys))
	},
	redisDown: &outageSpan,
}

func outageEvents(s Shape) string {
	if s.Slow != nil {
		return fmt.Sprintf("Redis is slow, with a round trip of %v, from %v to %v, and keeps its data.", *s.Slow, outageSpan.From, outageSpan.To)
	}
	return fmt.Sprintf("Redis is %s at %v and is back, empty, at %v.", outageKind(s), outageSpan.From, outageSpan.To)
}

// outageKind is part of the command's interface, as the field fault of a row.
func outageKind(s Shape) string {
	switch {
	case s.Slow != nil:
		return "slow"
	case s.Freeze:
		return "frozen"
	}
	return "killed"
}

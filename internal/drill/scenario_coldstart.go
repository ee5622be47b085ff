package drill

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/levee/levee/internal/drill/orders"
)

const (
	coldStartKeys   = 200
	coldStartLength = 2 * time.Second // of each fleet's traffic
)

var coldStart = scenario{
	name: "cold-start",
	story: func(s Shape, t orders.Table) string {
		return fmt.Sprintf("A fleet serves %s and stops, and their values are lost. A new fleet then gets %s a second for %v.",
			counted(min(coldStartKeys, t.Users()), "key"), counted(s.Rate, "read"), coldStartLength)
	},
	fault:      func(Shape) Fault { return Fault{Name: "New fleet"} },
	strategies: []strategy{recommended, warmHot},
	ttl:        time.Minute,
	figures:    []figure{waited, startupCost},
	history:    []step{fill(coldStartKeys), serveHotKeys, retire},
	play:       playHotKeys,
}

func playHotKeys(ctx context.Context, w *worker, start time.Time) {
	w.steady(ctx, start, coldStartLength, w.zipf(coldStartKeys))
}

func serveHotKeys(ctx context.Context, w *worker) error {
	playHotKeys(ctx, w, time.Now())
	return ctx.Err()
}

// retire leaves nothing of use in Redis but the list of hot keys, which Close posts.
func retire(ctx context.Context, w *worker) error {
	c := w.cache.(leveeCache)
	return errors.Join(retry(ctx, func() error { return c.InvalidateAll(ctx) }), c.Close())
}

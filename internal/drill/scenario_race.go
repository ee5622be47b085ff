package drill

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/levee/levee/internal/drill/orders"
)

const (
	raceRounds     = 16
	racePeriod     = 250 * time.Millisecond // between two cold reads in a process
	raceStall      = 150 * time.Millisecond // of a load, after its query
	raceWriteAfter = 75 * time.Millisecond  // the read was due
	racePrice      = orders.Cents(100)
)

var race = scenario{
	name: "race",
	story: func(s Shape, _ orders.Table) string {
		return fmt.Sprintf("%d loads each stall for %v after their query, while a writer adds an order and invalidates the key.",
			len(raceUsers(s)), raceStall)
	},
	fault:        func(Shape) Fault { return Fault{"Racing writes", raceWriteAfter, raceRounds * racePeriod} },
	strategies:   []strategy{unprotected, recommended},
	ttl:          time.Minute, // so that expiry repairs nothing before the audit
	checksWrites: true,
	play:         playRace,
	audit:        raceUsers,
}

// raceLanes is how many loads overlap. It stays within the budget, because this
// scenario is about wrong values and not about overload.
func raceLanes(s Shape) int { return min(s.Procs, s.Budget, 4) }

func raceUsers(s Shape) []string { return users(min(raceRounds*raceLanes(s), s.Rows)) }

func playRace(ctx context.Context, w *worker, start time.Time) {
	w.stall.Store(int64(raceStall))
	defer w.stall.Store(0)

	var running sync.WaitGroup
	for n, user := range raceUsers(w.Shape) {
		due := start.Add(time.Duration(n) * racePeriod / time.Duration(raceLanes(w.Shape)))
		before := w.truth[user]
		if w.owns(n) {
			// The read overlaps the write, so the total from either side of it is right.
			running.Go(at(ctx, due, func() { w.readExpecting(ctx, due, user, before, before+racePrice) }))
		}
		if w.owns(n + 1) {
			running.Go(at(ctx, due.Add(raceWriteAfter), func() { w.write(ctx, due.Add(raceWriteAfter), n, user, racePrice) }))
		}
	}
	running.Wait()
	if err := w.markers.awaitSent(ctx); err != nil {
		w.recorder.request(time.Now(), request{}, err)
	}
}

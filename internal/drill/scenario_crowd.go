package drill

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/levee/levee/internal/drill/orders"
)

// A wave is as many loads as the whole budget can run in half of the time until the next.
// So a fleet that uses its connections well answers every read, on any machine: a load
// spends its time holding a connection, and not on a core.
const (
	crowdHold         = 50 * time.Millisecond
	crowdWaveEvery    = time.Second
	crowdReadsPerSlot = int(crowdWaveEvery / 2 / crowdHold)

	crowdWaves     = 5
	crowdLoneWaves = 2 // the first waves all go to one process
	crowdAllBusyAt = crowdLoneWaves * crowdWaveEvery
)

var crowd = scenario{
	name: "crowd",
	story: func(s Shape, t orders.Table) string {
		return fmt.Sprintf("%d processes share a budget of %d. Each second brings %s of new keys, whose loads take %v. "+
			"One process gets them all for %v, and then they are spread over the fleet for %v.",
			s.Procs, s.Budget, counted(crowdWave(s, t), "read"), crowdHold, crowdAllBusyAt, crowdWaves*crowdWaveEvery-crowdAllBusyAt)
	},
	fault:      func(Shape) Fault { return Fault{"All are busy", crowdAllBusyAt, crowdWaves * crowdWaveEvery} },
	strategies: []strategy{unprotected, recommended},
	ttl:        time.Minute,
	figures:    []figure{loneProcess},
	indexed:    true,
	crowded:    true,
	hold:       crowdHold,
	play:       playCrowd,
}

// crowdSize is the number of processes: --procs if that is more than the budget.
func crowdSize(s Shape) int {
	if s.Procs > s.Budget {
		return s.Procs
	}
	return min(3*s.Budget, maxProcs)
}

// crowdWave is the number of reads in a wave. A small table has too few keys for a full one.
func crowdWave(s Shape, t orders.Table) int {
	return max(min(crowdReadsPerSlot*s.Budget, t.Users()/crowdWaves), 1)
}

func playCrowd(ctx context.Context, w *worker, start time.Time) {
	var running sync.WaitGroup
	defer running.Wait()
	size := crowdWave(w.Shape, w.Table)
	for n := range crowdWaves * size {
		wave := n / size
		if lone := wave < crowdLoneWaves; lone && w.Index == 0 || !lone && w.owns(n) {
			due := start.Add(time.Duration(wave) * crowdWaveEvery)
			running.Go(at(ctx, due, func() { w.read(ctx, due, orders.User(n%w.Table.Users())) }))
		}
	}
}

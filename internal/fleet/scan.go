package fleet

import (
	"context"
	"log/slog"

	"github.com/levee/levee/internal/origin"
)

// scanPrefix begins the id of a member that is a scan and not a process; see ledger.lua.
const scanPrefix = "+"

// JoinAsScan takes one permit from the fleet as a whole, as a member of its own. A
// filter's scan is too long to come out of one process's share, which may be or
// become a single permit.
func (f Fleet) JoinAsScan(ctx context.Context) (leave func(), err error) {
	f.Log = slog.New(slog.DiscardHandler) // the process's own member reports on the fleet
	queue := origin.NewQueue(origin.QueueConfig{MaxQueue: 1})
	scanMember := f.join(scanPrefix, queue, 1, 0)
	permit, err := queue.Acquire(ctx, origin.Need{Class: origin.Background})
	leave = func() {
		if permit != nil {
			permit.Release()
		}
		queue.Close()
		scanMember.Leave()
	}
	if err != nil {
		leave()
		return nil, err
	}
	return leave, nil
}

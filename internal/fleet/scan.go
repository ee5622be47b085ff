package fleet

import (
	"context"
	"log/slog"

	"github.com/levee/levee/internal/origin"
)

// JoinAsScan takes one permit from the fleet as a whole, as a member of its own. A
// filter's scan is too long to come out of one process's seat, which may be or
// become a single permit. Releasing the permit must come before leave.
func (f Fleet) JoinAsScan(ctx context.Context) (permit *origin.Permit, leave func(), err error) {
	f.Log = slog.New(slog.DiscardHandler) // the process's own member reports on the fleet
	queue := origin.NewQueue(origin.QueueConfig{MaxQueue: 1, InFleet: true})
	member := f.join(queue, report{Max: 1, Scan: true}, nil)
	leave = func() {
		queue.Close()
		member.Leave()
	}
	if permit, err = queue.Acquire(ctx, origin.Need{Class: origin.Background}); err != nil {
		leave()
		return nil, nil, err
	}
	return permit, leave, nil
}

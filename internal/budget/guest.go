package budget

import (
	"context"
	"log/slog"
)

// guestPrefix begins the id of a member that is no process of its own; see ledger.lua.
const guestPrefix = "+"

// Guest takes one permit from the fleet as a whole, for work so long that it must
// not come out of one process's share, which may be or become a single permit.
func (f Fleet) Guest(ctx context.Context) (release func(), err error) {
	f.Log = slog.New(slog.DiscardHandler) // the process's own member reports on the fleet
	queue := NewQueue(QueueConfig{MaxQueue: 1})
	member := f.join(guestPrefix, queue, 1, 0)
	claim := queue.Claim(Need{Class: Background})
	release = func() {
		claim.Cancel()
		queue.Close()
		member.Leave()
	}
	select {
	case <-claim.Done():
		return release, nil
	case <-ctx.Done():
		release()
		return nil, ctx.Err()
	}
}

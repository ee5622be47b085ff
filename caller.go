package levee

import (
	"context"

	"github.com/levee/levee/internal/origin"
)

// A Caller says who a read or a call of [Origin.Do] is for. It decides only who goes first and
// who is shed, in this process, and never what a read returns.
type Caller struct {
	// Priority is Normal by default.
	Priority Priority
	// Tenant is any name, and callers without one are one more tenant. The waiting loads of
	// one priority are served in turn, tenant by tenant, and a full queue sheds those of the
	// tenant that has the most. A tenant takes memory only while it has loads waiting.
	//
	// A tenant may hold every permit, and another then waits for one of its loads to end. Once
	// a tenant's oldest load has waited half of MaxWait, its newest are served first, so that
	// the callers who are served are still there.
	Tenant string
}

// A Priority says whose loads go first. A load that is running is never stopped for a more
// urgent one. Values below Batch count as Batch, and those above Critical as Critical.
//
// A full queue sheds a lower priority first. When a cache has too many keys in flight, Batch
// and background work meet that limit first, then Normal calls from the largest to the
// smallest, whatever their tenant, and Critical ones last.
//
// Refreshes and [Cache.Warm] wait behind Batch. They may use the permits that it leaves, unless
// a Batch caller set them off.
type Priority int

// The priorities.
const (
	// Batch loads start only when no other caller waits. They leave a quarter of the
	// permits, rounded up, to the others, unless the process has only one. The refreshes
	// and calls of Warm that a Batch caller sets off keep to the same share. Batch loads are
	// shed after MaxWait like any others, so a job should retry on [ErrOverloaded].
	Batch Priority = -1
	// Normal is the priority of a context that has no Caller.
	Normal Priority = 0
	// Critical loads go before all others, and are the last that a full queue sheds.
	Critical Priority = 1
)

// WithCaller returns a context whose reads and calls of [Origin.Do] are for c, in place of any
// Caller that ctx has. The loads that their loaders ask for in turn inherit it. A load that
// several callers share waits at the priority of the most urgent, with whichever of those
// callers' tenants has the fewest loads waiting.
func WithCaller(ctx context.Context, c Caller) context.Context {
	class := origin.Caller
	switch {
	case c.Priority <= Batch:
		class = origin.Batch
	case c.Priority >= Critical:
		class = origin.Critical
	}
	return origin.WithRequester(ctx, origin.Requester{Class: class, Tenant: c.Tenant})
}

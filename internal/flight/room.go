package flight

// This file has who may start a flight in a table that is nearly full.

import (
	"math/bits"

	"github.com/levee/levee/internal/origin"
)

const (
	// MaxKeys is the most keys for which one call may be in flight at once.
	MaxKeys = 1 << maxKeysLog

	maxKeysLog  = 12
	roomStep    = MaxKeys / 4
	maxHeadroom = 2*MaxKeys + maxKeysLog*roomStep
)

// headroom is how far past the table's limit the interest may take it.
//
// A flood stops at its own ceiling, and so leaves room for those whose ceiling is higher:
// a whole call above Batch and again for Critical, and a step for each halving of a call's
// size. The size stands in for the tenant, whose count every miss would have to share. Large
// calls are what fills the table, as the origin's queue sheds a flood of small ones first.
func (in Interest) headroom() int64 {
	switch {
	case in.Class <= origin.Batch:
		return 0
	case in.Class == origin.LowPriority:
		return MaxKeys
	case in.Class == origin.Critical:
		return maxHeadroom
	default:
		halvings := bits.Len(uint(MaxKeys/min(max(in.Keys, 1), MaxKeys))) - 1
		return int64(MaxKeys + halvings*roomStep)
	}
}

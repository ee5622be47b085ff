package fleet

import "time"

// The ledger counts on these times, and has the first three in ledger/roster.lua too.
const (
	// term is how long a loan lasts, from when the report that renewed it was sent.
	term = 600 * time.Millisecond
	// fallbackAfter is how long a member stays off the lent part of its seat, from when it
	// was last answered. Each report repeats that promise, and the ledger lends only against
	// promises that have a term left. So it is a term, and time for two more reports.
	// Whichever of the two loses Redis, a loan has thus ended before its owner returns.
	fallbackAfter = 1400 * time.Millisecond
	// deadAfter is how long a member may be silent before its seat goes to the others.
	deadAfter = 8 * time.Second

	// stopEarly is how long before its right to a permit ends a member cancels the load on
	// it. The load has this long to return, and clocks may drift by as much.
	stopEarly = 50 * time.Millisecond
)

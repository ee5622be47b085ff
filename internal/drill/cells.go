package drill

import (
	"fmt"
	"strconv"
)

// A Cell is one figure of a row, as tables show it.
type Cell struct {
	Heading, Text string
	Meaning       string // of the column, for a reader who has no manual
}

// Cells are the row's figures. All rows of a scenario have the same headings.
func (row Row) Cells() (cells []Cell) {
	count := func(heading string, n *int, meaning string) {
		if n != nil {
			cells = append(cells, Cell{heading, strconv.Itoa(*n), meaning})
		}
	}
	millis := func(heading string, ms *float64, meaning string) {
		if ms != nil {
			cells = append(cells, Cell{heading, fmt.Sprintf("%.1f", *ms), meaning})
		}
	}
	staleReads := "Right answers that were served past their TTL, and marked as stale."
	if row.OutdatedReads != nil {
		staleReads = "Answers with the total from before the change, which the cache took for fresh."
	}
	count("requests", &row.Requests, "Reads and writes that callers made, not counting the warm-up.")
	count("errors", &row.Errors, "Requests that failed, timed out or gave a total that was never right.")
	count("stale reads", &row.StaleReads, staleReads)
	count("loads", &row.OriginLoads, "Calls to the database, with background refreshes and calls that it refused.")
	count("peak loads", &row.PeakLoads, "The most loads in progress at once, over all processes.")
	millis("p50 ms", &row.P50, "Half of the requests, failed ones too, ended within this time.")
	millis("p99 ms", &row.P99, "99% of the requests, failed ones too, ended within this time.")
	count("stale keys", row.StaleKeys, "Keys for which a process afterwards served another total than the database had.")
	count("waited", row.Waited, "Reads that may have waited for a load of their key. It is an upper bound.")
	count("hidden rows", row.HiddenRows, "Users who existed when a read was told that they did not. Such reads are errors.")
	count("start-up loads", row.StartupLoads, "Calls to the database before the strategy took traffic.")
	millis("start-up ms", row.StartupTime, "The time from the start of the first of those calls to the end of the last.")
	count("lone peak", row.LonePeakLoads, "The most loads at once while only one process was busy.")
	count("lone % of budget", row.LoneBudgetUsed, "How much of the budget that process used, on average, while it had reads to answer.")
	return cells
}

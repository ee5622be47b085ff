package drill

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// A figure adds to a row what only some scenarios show.
type figure func(*Row, recording)

// waited counts the reads that may have waited for the database: those that
// overlap a load of their key in any process, and were answered neither from local
// memory nor by a stale copy. A read's source alone would count too few, since one
// that waits for another process's load gets its answer from Redis.
func waited(row *Row, rec recording) {
	loads := map[string][]span{}
	for _, l := range rec.Loads {
		loads[l.Key] = append(loads[l.Key], l.span)
	}
	count := 0
	for _, r := range rec.Requests {
		overlaps := func(l span) bool { return l.From <= r.To && r.From <= l.To }
		if !r.Local && !r.Stale && slices.ContainsFunc(loads[r.Key], overlaps) {
			count++
		}
	}
	row.Waited = &count
}

// hiddenRows counts the users who existed when some read was told that they did not.
func hiddenRows(row *Row, rec recording) {
	hidden := map[string]bool{}
	for _, r := range rec.Requests {
		if r.Hidden {
			hidden[r.Key] = true
		}
	}
	row.HiddenRows = new(len(hidden))
}

// outdatedReads counts the answers that were from before a change.
func outdatedReads(row *Row, rec recording) {
	count := 0
	for _, r := range rec.Requests {
		if r.Outdated {
			count++
		}
	}
	row.OutdatedReads = &count
}

// startupCost shows the database work that a strategy does ahead of play, which
// would otherwise look free.
func startupCost(row *Row, rec recording) {
	var all span
	for i, l := range rec.startup {
		if i == 0 {
			all = l.span
		}
		all = span{min(all.From, l.From), max(all.To, l.To)}
	}
	row.StartupLoads, row.StartupTime = new(len(rec.startup)), new(milliseconds(all.To-all.From))
}

// loneProcess shows how much of the budget a crowd's one busy process got: its most loads at
// once, and their average as a percentage of the budget. The average is over the time in which
// the process had a read to answer, so it includes the wait for permits and not the idle time.
// The loads of reads that failed are left out, as the database may have refused them.
func loneProcess(row *Row, rec recording) {
	var loads, reads []span
	var loading time.Duration
	answered := map[string]bool{}
	for _, r := range rec.Requests {
		if r.From < crowdAllBusyAt {
			reads, answered[r.Key] = append(reads, r.span), r.Error == ""
		}
	}
	for _, l := range rec.Loads {
		if answered[l.Key] {
			loads, loading = append(loads, l.span), loading+l.To-l.From
		}
	}
	available := max(covered(reads)*time.Duration(rec.budget), 1)
	row.LonePeakLoads = new(peak(loads))
	row.LoneBudgetUsed = new(int(math.Round(100 * float64(loading) / float64(available))))
}

// covered is the time that is within at least one of the spans. It sorts them.
func covered(spans []span) (total time.Duration) {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.From, b.From) })
	var end time.Duration
	for _, s := range spans {
		total += max(s.To-max(s.From, end), 0)
		end = max(end, s.To)
	}
	return total
}

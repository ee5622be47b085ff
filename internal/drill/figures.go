package drill

import "slices"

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

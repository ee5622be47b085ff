package htmlreport

import (
	"fmt"
	"strings"

	"github.com/levee/levee/internal/drill"
)

// sentence says what happened. A scenario lists its strategies from the least
// protected to the most, so it sets the first against the last. It assumes no
// winner: both are described by the same rules.
func sentence(r drill.Result) string {
	clauses := []string{outcome(r.Rows[0], r)}
	if last := len(r.Rows) - 1; last > 0 {
		clauses = append(clauses, outcome(r.Rows[last], r))
		if last > 1 {
			clauses = append(clauses, others(r.Rows[1:last]))
		}
	}
	return strings.Join(clauses, "; ") + "."
}

func outcome(row drill.Row, r drill.Result) string {
	parts := []string{loadsOf(row, r), answersOf(row)}
	if n := orZero(row.OutdatedReads); n > 0 {
		parts = append(parts, count(n, "read")+" got an outdated total as if it were fresh")
	}
	if n := row.StaleKeys; n != nil {
		parts = append(parts, were(*n, "key")+" left stale")
	}
	if n := orZero(row.HiddenRows); n > 0 {
		parts = append(parts, were(n, "row")+" hidden")
	}
	if n := row.Waited; n != nil && *n > 0 {
		parts = append(parts, "up to "+count(*n, "read")+" waited for a load")
	}
	if n := row.LonePeakLoads; n != nil {
		parts = append(parts, fmt.Sprintf("the one busy process ran up to %s at once", count(*n, "load")))
	}
	return fmt.Sprintf("“%s” %s", row.Strategy, list(parts))
}

func loadsOf(row drill.Row, r drill.Result) string {
	text := "made " + count(row.OriginLoads, "load")
	if n := orZero(row.StartupLoads); n > 0 {
		text = "made " + count(n, "load") + " at start-up, then " + number(row.OriginLoads) + " under traffic"
	}
	if row.OriginLoads < 2 {
		return text
	}
	side := "within"
	if row.PeakLoads > r.Budget {
		side = "over"
	}
	return fmt.Sprintf("%s (%s at once, %s the %s of %d)", text, number(row.PeakLoads), side, limitName(r), r.Budget)
}

func answersOf(row drill.Row) string {
	text := "no request failed"
	if row.Errors > 0 {
		text = fmt.Sprintf("%s of %s failed", number(row.Errors), count(row.Requests, "request"))
	}
	if n := row.StaleReads - orZero(row.OutdatedReads); n > 0 {
		text += fmt.Sprintf(" (%s got a stale copy)", number(n))
	}
	return text
}

func others(rows []drill.Row) string {
	var failed []string
	for _, row := range rows {
		if row.Errors > 0 {
			failed = append(failed, "“"+row.Strategy+"”")
		}
	}
	if len(failed) == 0 {
		return "no other strategy had errors"
	}
	return "of the others, " + list(failed) + " had errors"
}

// A verdict is the worst that can be said of a strategy, in a few words.
type verdict struct{ Class, Text string }

func verdictOn(row drill.Row, r drill.Result) verdict {
	var wrong []string
	if n := orZero(row.StaleKeys); n > 0 {
		wrong = append(wrong, count(n, "stale key"))
	}
	if n := orZero(row.HiddenRows); n > 0 {
		wrong = append(wrong, count(n, "hidden row"))
	}
	switch {
	case len(wrong) > 0:
		return verdict{"bad", strings.Join(wrong, ", ")}
	case orZero(row.OutdatedReads) > 0:
		return verdict{"bad", count(*row.OutdatedReads, "outdated read")}
	case row.Errors > 0:
		return verdict{"bad", share(row.Errors, row.Requests) + " failed"}
	case row.PeakLoads > r.Budget:
		return verdict{"warn", "over the " + limitName(r)}
	}
	return verdict{"good", "no errors"}
}

// limitName does not call the budget a limit on a database whose limit is not known.
func limitName(r drill.Result) string {
	if r.Limited {
		return "limit"
	}
	return "budget"
}

func were(n int, noun string) string {
	switch n {
	case 0:
		return "no " + noun + " was"
	case 1:
		return "1 " + noun + " was"
	}
	return count(n, noun) + " were"
}

func orZero(n *int) int {
	if n == nil {
		return 0
	}
	return *n
}

package htmlreport

import (
	"testing"

	"github.com/levee/levee/internal/drill"
)

func TestSentenceAndVerdictFollowTheFigures(t *testing.T) {
	flooded := drill.Row{Strategy: "a", Requests: 3000, Errors: 2999, OriginLoads: 2800, PeakLoads: 6}
	calm := drill.Row{Strategy: "b", Requests: 3000, StaleReads: 1200, OriginLoads: 40, PeakLoads: 5}
	const (
		ofFlooded = "“a” made 2,800 loads (6 at once, over the limit of 5) and 2,999 of 3,000 requests failed"
		ofCalm    = "“b” made 40 loads (5 at once, within the limit of 5) and no request failed (1,200 got a stale copy)"
	)
	for _, c := range []struct {
		rows           []drill.Row
		ownDatabase    bool
		want, firstRow string
	}{
		{rows: []drill.Row{flooded, calm}, firstRow: "over 99% failed", want: ofFlooded + "; " + ofCalm + "."},
		{
			rows: []drill.Row{calm, {Strategy: "c", Errors: 1}, {Strategy: "d"}, flooded}, firstRow: "no errors",
			want: ofCalm + "; " + ofFlooded + "; of the others, “c” had errors.",
		},
		{
			rows: []drill.Row{{Strategy: "a", OriginLoads: 1, StaleKeys: new(1)}}, firstRow: "1 stale key",
			want: "“a” made 1 load, no request failed and 1 key was left stale.",
		},
		{
			rows:     []drill.Row{{Strategy: "a", Requests: 900, Errors: 2, HiddenRows: new(2), StartupLoads: new(4)}},
			firstRow: "2 hidden rows",
			want:     "“a” made 4 loads at start-up, then 0 under traffic, 2 of 900 requests failed and 2 rows were hidden.",
		},
		{
			rows: []drill.Row{{Strategy: "a", OriginLoads: 9, PeakLoads: 7, Waited: new(8)}}, ownDatabase: true, firstRow: "over the budget",
			want: "“a” made 9 loads (7 at once, over the budget of 5), no request failed and up to 8 reads waited for a load.",
		},
		{
			rows: []drill.Row{{Strategy: "a", Requests: 900, Errors: 2}}, firstRow: "under 1% failed",
			want: "“a” made 0 loads and 2 of 900 requests failed.",
		},
		{
			rows:     []drill.Row{{Strategy: "a", StaleReads: 9, OutdatedReads: new(9), StaleKeys: new(3), HiddenRows: new(1)}},
			firstRow: "3 stale keys, 1 hidden row",
			want:     "“a” made 0 loads, no request failed, 9 reads got an outdated total as if it were fresh, 3 keys were left stale and 1 row was hidden.",
		},
		{
			rows: []drill.Row{{Strategy: "a", StaleReads: 3, OutdatedReads: new(1)}}, firstRow: "1 outdated read",
			want: "“a” made 0 loads, no request failed (2 got a stale copy) and 1 read got an outdated total as if it were fresh.",
		},
		{
			rows: []drill.Row{{Strategy: "a", LonePeakLoads: new(4)}}, firstRow: "no errors",
			want: "“a” made 0 loads, no request failed and the one busy process ran up to 4 loads at once.",
		},
	} {
		result := drill.Result{Rows: c.rows, Budget: 5, Limited: !c.ownDatabase}
		equal(t, "sentence", sentence(result), c.want)
		equal(t, "verdict", verdictOn(c.rows[0], result).Text, c.firstRow)
	}
}

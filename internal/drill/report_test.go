package drill

import (
	"strings"
	"testing"
)

func TestTableShowsEachStrategyAndItsCommonestError(t *testing.T) {
	var out, progress strings.Builder
	report := Report{Out: &out, Err: &progress}
	report.Progress("working")
	report.Finished(Result{Scenario: "race", Story: "It happened.", Rows: []Row{
		{Strategy: "none", Requests: 30, Errors: 12, OriginLoads: 20, PeakLoads: 9, P50: 1.26, P99: 30,
			StaleKeys: new(4), TopError: "too many connections", TopErrorCount: 11},
		{Strategy: "local-lock", Requests: 30, StaleReads: 2, OriginLoads: 1, PeakLoads: 1, StaleKeys: new(0)},
	}})
	const want = `
race: It happened.

  strategy    requests  errors  stale reads  loads  peak loads  p50 ms  p99 ms  stale keys
  none              30      12            0     20           9     1.3    30.0           4
  local-lock        30       0            2      1           1     0.0     0.0           0

  none, 11 of 12 errors: too many connections
`
	if out.String() != want {
		t.Errorf("got:%s\nwant:%s", &out, want)
	}
	if progress.Len() > 0 {
		t.Errorf("progress without a terminal: %q", &progress)
	}
}

func TestProgressOnATerminalIsWipedAtTheEnd(t *testing.T) {
	var screen strings.Builder
	report := Report{Err: &screen, Terminal: true}
	report.Progress("ab")
	if err := report.Close(true); err != nil {
		t.Fatal(err)
	}
	if want := "\r\rab ...\r      \r"; screen.String() != want {
		t.Errorf("got %q, want %q", &screen, want)
	}
}

func TestOneOfAThingIsSingular(t *testing.T) {
	var out, progress strings.Builder
	report := Report{Out: &out, Err: &progress}
	report.Replayed(ReplayRow{Requests: 1, OriginLoads: 1})
	if !strings.Contains(out.String(), "1 read made 1 load.") {
		t.Errorf("got %s", &out)
	}
}

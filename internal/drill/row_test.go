package drill

import (
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/drill/orders"
)

func TestPeakCountsOverlap(t *testing.T) {
	for name, c := range map[string]struct {
		spans []span
		want  int
	}{
		"none":         {nil, 0},
		"back to back": {[]span{{0, 10}, {10, 20}, {20, 30}}, 1},
		"nested":       {[]span{{40, 50}, {0, 100}, {10, 20}, {45, 47}}, 3},
		"chained":      {[]span{{0, 10}, {5, 15}, {12, 20}}, 2},
		"no length":    {[]span{{5, 5}}, 1},
	} {
		if got := peak(c.spans); got != c.want {
			t.Errorf("%s: peak = %d, want %d", name, got, c.want)
		}
	}
}

func TestSummaryOfSamples(t *testing.T) {
	s := samples{Loads: []load{{span: span{0, 2}}, {span: span{1, 3}}, {span: span{4, 5}}}}
	for ms := 200; ms > 0; ms-- {
		s.Requests = append(s.Requests, request{span: span{time.Second, time.Second + time.Duration(ms)*time.Millisecond}})
	}
	s.Requests[0].Error, s.Requests[1].Error, s.Requests[2].Error = "a rare one", "refused", "refused"
	s.Requests[3].Stale = true
	want := Row{
		Requests: 200, Errors: 3, StaleReads: 1, OriginLoads: 3, PeakLoads: 2,
		P50: 100, P99: 198, TopError: "refused", TopErrorCount: 2,
	}
	if got := summarize(s); got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestKeyIsStaleIfAnyProcessServesItWrong(t *testing.T) {
	truth := map[string]orders.Cents{"a": 1, "b": 2, "c": 3}
	served := []map[string]orders.Cents{{"a": 1, "b": 0, "c": 0}, {"a": 1, "b": 2, "c": 0}}
	if got := len(findStale(served, truth)); got != 2 {
		t.Errorf("%d stale keys, want 2", got)
	}
}

func TestAnswersAreJudgedAgainstTheTruth(t *testing.T) {
	refused, seven := errors.New("refused"), []orders.Cents{7}
	for name, c := range map[string]struct {
		got   orders.Cents
		err   error
		right []orders.Cents
		want  error
	}{
		"right total":             {7, nil, seven, nil},
		"wrong total":             {8, nil, seven, errWrongAnswer},
		"right not-found":         {0, levee.ErrNotFound, nil, nil},
		"right not-found, no row": {0, sql.ErrNoRows, nil, nil},
		"hidden row":              {0, levee.ErrNotFound, seven, errWrongAnswer},
		"invented row":            {0, nil, nil, errWrongAnswer},
		"failure":                 {0, refused, seven, refused},
	} {
		if got := judge(c.got, c.err, c.right); !errors.Is(got, c.want) {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
	}
}

func TestTopErrorIsATimeoutOnlyIfThereIsNoOther(t *testing.T) {
	timeout := request{Error: "context deadline exceeded"}
	for want, requests := range map[string][]request{
		timeout.Error:          {timeout},
		"too many connections": {timeout, timeout, {Error: "too many connections"}},
	} {
		if got := summarize(samples{Requests: requests}).TopError; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

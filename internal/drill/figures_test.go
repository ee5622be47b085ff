package drill

import (
	"context"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/drill/orders"
)

func TestReadWaitedIfOnlyALoadCouldAnswerIt(t *testing.T) {
	for name, c := range map[string]struct {
		read request
		want int
	}{
		"made the load":      {request{span: span{5, 25}, Key: "a"}, 1},
		"joined the load":    {request{span: span{15, 25}, Key: "a"}, 1},
		"gave up":            {request{span: span{12, 15}, Key: "a", Error: "timeout"}, 1},
		"before the load":    {request{span: span{0, 5}, Key: "a"}, 0},
		"after the load":     {request{span: span{21, 25}, Key: "a"}, 0},
		"another key":        {request{span: span{5, 25}, Key: "b"}, 0},
		"local in a refresh": {request{span: span{12, 15}, Key: "a", Local: true}, 0},
		"stale in a refresh": {request{span: span{12, 15}, Key: "a", Stale: true}, 0},
	} {
		var row Row
		waited(&row, recording{samples: samples{Requests: []request{c.read}, Loads: []load{{span{10, 20}, "a"}}}})
		if *row.Waited != c.want {
			t.Errorf("%s: %d waited, want %d", name, *row.Waited, c.want)
		}
	}
}

// refusing is a cache that gives every read the same error.
type refusing struct {
	cache
	err error
}

func (r refusing) get(context.Context, string) (answer, error) { return answer{}, r.err }

func TestRowIsHiddenIfItExistsAndIsCalledAbsent(t *testing.T) {
	for refusal, want := range map[error]struct{ hidden, errors int }{
		levee.ErrNotFound:   {1, 2},
		levee.ErrInvalidKey: {1, 2},
		levee.ErrOverloaded: {0, 3},
	} {
		w := worker{cache: refusing{err: refusal}, truth: map[string]orders.Cents{"u0": 1}}
		w.recorder.begin(time.Now())
		for _, user := range []string{"u0", "u0", "absent"} {
			w.read(t.Context(), time.Now(), user)
		}
		rec := recording{samples: w.recorder.end()}
		row := summarize(rec.samples)
		if hiddenRows(&row, rec); *row.HiddenRows != want.hidden || row.Errors != want.errors {
			t.Errorf("%v: %d hidden rows and %d errors, want %+v", refusal, *row.HiddenRows, row.Errors, want)
		}
	}
}

func TestStartupRunsFromTheFirstLoadToTheLast(t *testing.T) {
	const ms = time.Millisecond
	var row Row
	startupCost(&row, recording{startup: []load{{span: span{20 * ms, 50 * ms}}, {span: span{10 * ms, 30 * ms}}}})
	if *row.StartupLoads != 2 || *row.StartupTime != 40 {
		t.Errorf("%d loads in %v ms", *row.StartupLoads, *row.StartupTime)
	}
}

package drill

import (
	"slices"
	"testing"
	"time"
)

func TestTimelinesShareTheirStepsAndKeepEverySample(t *testing.T) {
	const ms = time.Millisecond
	short := samples{
		Requests: []request{
			{span: span{0, 4 * ms}, Stale: true},
			{span: span{0, 12 * ms}, Error: "refused"},
			{span: span{0, 19 * ms}},
		},
		Loads: []load{{span{-ms, 30 * ms}, "a"}, {span{12 * ms, 14 * ms}, "b"}, {span{15 * ms, 15 * ms}, "b"}},
	}
	long := samples{Loads: []load{{span: span{990 * ms, time.Second}}}}
	lines := timelines([]samples{short, long, {}}, time.Minute)
	for _, line := range lines {
		if line.Start != time.Minute || line.Step != 10*ms || len(line.Steps) != 101 {
			t.Fatalf("%d steps of %v from %v", len(line.Steps), line.Step, line.Start)
		}
	}
	want := []Step{
		{Requests: 1, StaleReads: 1, PeakLoads: 1, P50: 4, P99: 4},
		{Requests: 2, Errors: 1, PeakLoads: 2, P50: 12, P99: 19},
		{PeakLoads: 1},
		{},
	}
	if got := lines[0].Steps[:4]; !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if lines[0].TopKey != "b" || lines[0].TopKeyLoads != 2 || lines[1].TopKeyLoads != 0 {
		t.Errorf("top keys: %q %d times, and a scan %d times", lines[0].TopKey, lines[0].TopKeyLoads, lines[1].TopKeyLoads)
	}
}

func TestStaleKeysAndHiddenRowsAddUpOverTheSteps(t *testing.T) {
	const ms = time.Millisecond
	got := cut(samples{
		staleKeys: map[string]bool{"stale": true},
		Requests: []request{
			{span: span{0, 0}, Key: "fine"},
			{span: span{ms, ms}, Key: "stale"},
			{span: span{ms, ms}, Key: "stale", Error: "refused"},
			{span: span{ms, ms}, Key: "repaired", Stale: true, Outdated: true},
			{span: span{2 * ms, 2 * ms}, Key: "new", Hidden: true, Error: "wrong answer"},
			{span: span{2 * ms, 2 * ms}, Key: "new", Hidden: true, Error: "wrong answer"},
		},
	}, ms, 4)
	want := []Step{
		{Requests: 1},
		{Requests: 3, Errors: 1, Spoiled: 2, StaleKeys: 1},
		{Requests: 2, Errors: 2, StaleKeys: 1, HiddenRows: 1},
		{StaleKeys: 1, HiddenRows: 1},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestEveryStrategySaysWhatItIs(t *testing.T) {
	for _, sc := range scenarios {
		for _, st := range sc.strategies {
			if st.about == "" {
				t.Errorf("%s in %s has no description", st.name, sc.name)
			}
		}
	}
}

func TestEveryScenarioNamesItsFault(t *testing.T) {
	for _, sc := range scenarios {
		if fault := sc.fault(Shape{}); fault.Name == "" || fault.From < sc.pause || fault.To < fault.From {
			t.Errorf("%s: %+v", sc.name, fault)
		}
	}
}

package drill

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/levee/levee/internal/drill/orders"
)

// A Row is the outcome of one trial. Its JSON names are part of the command's interface.
type Row struct {
	Scenario    string  `json:"scenario"`
	Strategy    string  `json:"strategy"`
	Requests    int     `json:"requests"`
	Errors      int     `json:"errors"`
	StaleReads  int     `json:"stale_reads"`
	OriginLoads int     `json:"origin_loads"`
	PeakLoads   int     `json:"peak_loads"`
	P50         float64 `json:"p50_ms"`
	P99         float64 `json:"p99_ms"`
	StaleKeys   *int    `json:"stale_keys,omitempty"`

	Waited       *int     `json:"waited,omitempty"`
	HiddenRows   *int     `json:"hidden_rows,omitempty"`
	StartupLoads *int     `json:"startup_loads,omitempty"`
	StartupTime  *float64 `json:"startup_ms,omitempty"`

	LonePeakLoads  *int `json:"lone_peak_loads,omitempty"`
	LoneBudgetUsed *int `json:"lone_budget_percent,omitempty"`

	Fault     string  `json:"fault,omitempty"`
	RoundTrip float64 `json:"round_trip_ms,omitempty"`

	// TopError is the commonest error, in the words of its source.
	TopError      string `json:"top_error,omitempty"`
	TopErrorCount int    `json:"top_error_count,omitempty"`

	About string `json:"-"` // what the strategy is, in a line
	// OutdatedReads are those of StaleReads that gave a total from before a change. It is nil
	// unless the scenario looks for them.
	OutdatedReads *int `json:"-"`
}

func summarize(s samples) Row {
	row := Row{Requests: len(s.Requests), OriginLoads: len(s.Loads), PeakLoads: peak(spansOf(s.Loads))}
	latencies := make([]time.Duration, 0, len(s.Requests))
	errorCounts := map[string]int{}
	for _, r := range s.Requests {
		latencies = append(latencies, r.To-r.From)
		if r.Stale {
			row.StaleReads++
		}
		if r.Error != "" {
			row.Errors++
			errorCounts[r.Error]++
		}
	}
	slices.Sort(latencies)
	row.P50, row.P99 = percentile(latencies, 50), percentile(latencies, 99)
	if len(errorCounts) > 1 {
		delete(errorCounts, context.DeadlineExceeded.Error()) // it says nothing of the cause
	}
	for _, text := range slices.Sorted(maps.Keys(errorCounts)) {
		if errorCounts[text] > row.TopErrorCount {
			row.TopError, row.TopErrorCount = text, errorCounts[text]
		}
	}
	return row
}

// percentile is by nearest rank, in milliseconds.
func percentile(sorted []time.Duration, percent int) float64 {
	if len(sorted) == 0 {
		return 0
	}
	rank := (len(sorted)*percent + 99) / 100
	return milliseconds(sorted[rank-1])
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func spansOf(loads []load) []span {
	spans := make([]span, len(loads))
	for i, l := range loads {
		spans[i] = l.span
	}
	return spans
}

// peak is the most spans that overlap. One that ends as another starts does not overlap it.
func peak(spans []span) int {
	starts, ends := make([]time.Duration, len(spans)), make([]time.Duration, len(spans))
	for i, s := range spans {
		starts[i], ends[i] = s.From, max(s.To, s.From+1) // a coarse clock gives spans of no length
	}
	slices.Sort(starts)
	slices.Sort(ends)
	most, ended := 0, 0
	for started, start := range starts {
		for ends[ended] <= start {
			ended++
		}
		most = max(most, started+1-ended)
	}
	return most
}

// findStale returns the keys for which any process serves another total than the database has.
func findStale(served []map[string]orders.Cents, truth map[string]orders.Cents) map[string]bool {
	stale := map[string]bool{}
	for _, totals := range served {
		for user, total := range totals {
			if total != truth[user] {
				stale[user] = true
			}
		}
	}
	return stale
}

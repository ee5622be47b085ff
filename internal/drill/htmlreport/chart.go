package htmlreport

import (
	"fmt"
	"strings"

	"github.com/levee/levee/internal/drill"
)

const (
	// logAbove is how many times the limit a peak may be before a linear scale
	// would press the limit, and all that keeps to it, flat against the floor.
	logAbove = 5

	leastLatency = 1 // ms
)

type chart struct {
	Title, Figure string
	Log           bool
	Ticks         []tick
	Shapes        []shape
	Limit         string // the place of the limit's line, if the chart has one
}

type shape struct{ Class, Path string }

// axes are shared by all strategies of a scenario, so that heights can be compared.
type axes struct {
	time                     timeAxis
	loads, requests, latency scale
	limit                    float64
}

func axesOf(r drill.Result) axes {
	var loads, requests, latency float64
	for _, line := range r.Timelines {
		for _, s := range line.Steps {
			loads = max(loads, float64(s.PeakLoads))
			requests = max(requests, float64(s.Requests)/line.Step.Seconds())
			latency = max(latency, s.P99)
		}
	}
	line := r.Timelines[0]
	end := milliseconds(line.Start) + milliseconds(line.Step)*float64(len(line.Steps))
	a := axes{
		time:     timeAxis{milliseconds(line.Start), max(end, milliseconds(r.Fault.To))},
		limit:    float64(r.Budget),
		loads:    linear(max(loads, float64(r.Budget))),
		requests: linear(requests),
		latency:  logarithmic(leastLatency, latency),
	}
	if loads > logAbove*a.limit {
		a.loads = logarithmic(1, loads)
	}
	return a
}

func (a axes) loadChart(row drill.Row, line drill.Timeline) chart {
	return chart{
		Title:  "Loads at once",
		Figure: "peak " + number(row.PeakLoads),
		Log:    a.loads.floor > 0,
		Ticks:  a.loads.ticks(short),
		Limit:  place(a.loads.y(a.limit)),
		Shapes: []shape{{"loads", a.area(line, a.loads, func(s drill.Step) float64 { return float64(s.PeakLoads) })}},
	}
}

// requestChart stacks by painting each sum over the greater one. Errors lie on the
// floor, where a few can still be seen.
func (a axes) requestChart(row drill.Row, line drill.Timeline) chart {
	rate := func(n func(drill.Step) int) string {
		return a.area(line, a.requests, func(s drill.Step) float64 { return float64(n(s)) / line.Step.Seconds() })
	}
	return chart{
		Title:  "Requests / s",
		Figure: count(row.Errors, "error"),
		Ticks:  a.requests.ticks(short),
		Shapes: []shape{
			{"answered", rate(func(s drill.Step) int { return s.Requests })},
			{"stale", rate(func(s drill.Step) int { return s.Errors + s.StaleReads })},
			{"failed", rate(func(s drill.Step) int { return s.Errors })},
		},
	}
}

func (a axes) latencyChart(row drill.Row, line drill.Timeline) chart {
	return chart{
		Title:  "Latency",
		Figure: "p99 " + duration(row.P99),
		Log:    true,
		Ticks:  a.latency.ticks(duration),
		Shapes: []shape{
			{"p99", a.area(line, a.latency, func(s drill.Step) float64 { return s.P99 })},
			{"p50", a.area(line, a.latency, func(s drill.Step) float64 { return s.P50 })},
		},
	}
}

// area is the SVG path of a value's steps, in a box of 100 by 100. Zero is left
// blank, and anything above zero is tall enough to see.
func (a axes) area(line drill.Timeline, s scale, value func(drill.Step) float64) string {
	const lowest = 98
	x := func(i int) float64 { return a.time.x(milliseconds(line.Start) + float64(i)*milliseconds(line.Step)) }
	blank := func(i int) bool { return i < 0 || i == len(line.Steps) || value(line.Steps[i]) == 0 }
	var path strings.Builder
	for i, step := range line.Steps {
		if blank(i) {
			continue
		}
		if blank(i - 1) {
			fmt.Fprintf(&path, "M%.1f 100", x(i))
		}
		fmt.Fprintf(&path, "V%.1fH%.1f", min(s.y(value(step)), lowest), x(i+1))
		if blank(i + 1) {
			path.WriteString("V100")
		}
	}
	return path.String()
}

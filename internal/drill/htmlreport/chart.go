package htmlreport

import (
	"fmt"
	"slices"
	"strings"

	"github.com/levee/levee/internal/drill"
)

const (
	// logAbove is how many times the limit a peak may be before a linear scale
	// would press the limit, and all that keeps to it, flat against the floor.
	logAbove = 5

	// ownScaleBelow is the share of the tallest chart of requests below which a strategy gets
	// a scale of its own. One that answers a burst in a single step would flatten all the others.
	ownScaleBelow = 0.25

	leastLatency = 1 // ms
)

type chart struct {
	Title, Figure string
	Scale         string // what is unusual about the vertical axis, if anything
	Bad           bool   // the figure is of harm done
	Ticks         []tick
	Shapes        []shape
	Limit         string // the place of the limit's line, if the chart has one
}

type shape struct{ Class, Path string }

// axes are shared by all strategies of a scenario, so that heights can be compared.
type axes struct {
	time                           timeAxis
	loads, requests, latency, harm scale
	limit                          float64
}

func axesOf(r drill.Result) axes {
	var loads, requests, latency, harm float64
	for _, line := range r.Timelines {
		for _, s := range line.Steps {
			loads = max(loads, float64(s.PeakLoads))
			latency = max(latency, s.P99)
			harm = max(harm, float64(s.StaleKeys+s.HiddenRows))
		}
		requests = max(requests, peakRate(line))
	}
	line := r.Timelines[0]
	end := milliseconds(line.Start) + milliseconds(line.Step)*float64(len(line.Steps))
	a := axes{
		time:     timeAxis{milliseconds(line.Start), max(end, milliseconds(r.Fault.To))},
		limit:    float64(r.Budget),
		loads:    linear(max(loads, float64(r.Budget))),
		requests: linear(requests),
		harm:     linear(harm),
		latency:  logarithmic(leastLatency, latency),
	}
	if loads > logAbove*a.limit {
		a.loads = logarithmic(1, loads)
	}
	return a
}

func peakRate(line drill.Timeline) (peak float64) {
	for _, s := range line.Steps {
		peak = max(peak, float64(s.Requests)/line.Step.Seconds())
	}
	return peak
}

func (a axes) charts(row drill.Row, line drill.Timeline) []chart {
	charts := []chart{a.loadChart(row, line), a.requestChart(row, line), a.latencyChart(row, line)}
	if row.StaleKeys != nil || row.HiddenRows != nil {
		// It comes first, because the other charts can look healthy while the answers are wrong.
		charts = slices.Insert(charts, 0, a.harmChart(row, line))
	}
	return charts
}

func (a axes) harmChart(row drill.Row, line drill.Timeline) chart {
	var titles, figures []string
	if n := row.StaleKeys; n != nil {
		titles, figures = append(titles, "stale keys"), append(figures, number(*n)+" stale")
	}
	if n := row.HiddenRows; n != nil {
		titles, figures = append(titles, "hidden rows"), append(figures, number(*n)+" hidden")
	}
	title := list(titles)
	return chart{
		Title:  strings.ToUpper(title[:1]) + title[1:] + " so far",
		Figure: strings.Join(figures, ", "),
		Bad:    orZero(row.StaleKeys)+orZero(row.HiddenRows) > 0,
		Ticks:  a.harm.ticks(short),
		Shapes: []shape{
			{"wrong", a.area(line, a.harm, func(s drill.Step) float64 { return float64(s.StaleKeys + s.HiddenRows) })},
			{"failed", a.area(line, a.harm, func(s drill.Step) float64 { return float64(s.HiddenRows) })},
		},
	}
}

func (a axes) loadChart(row drill.Row, line drill.Timeline) chart {
	return chart{
		Title:  "Loads at once",
		Figure: "peak " + number(row.PeakLoads),
		Scale:  a.loads.kind(),
		Ticks:  a.loads.ticks(short),
		Limit:  place(a.loads.y(a.limit)),
		Shapes: []shape{{"loads", a.area(line, a.loads, func(s drill.Step) float64 { return float64(s.PeakLoads) })}},
	}
}

// requestChart stacks by painting each sum over the greater one. Errors lie on the
// floor, where a few can still be seen.
func (a axes) requestChart(row drill.Row, line drill.Timeline) chart {
	c, s := chart{Title: "Requests / s", Figure: count(row.Errors, "error"), Bad: row.Errors > 0}, a.requests
	if own := linear(peakRate(line)); own.top < ownScaleBelow*s.top {
		c.Scale, s = "own scale", own
	}
	c.Ticks = s.ticks(short)
	for i, e := range slices.Backward(endings) {
		c.Shapes = append(c.Shapes, shape{e.Class, a.area(line, s, func(step drill.Step) (rate float64) {
			if e.count(step) == 0 {
				return 0
			}
			for _, below := range endings[:i+1] {
				rate += float64(below.count(step)) / line.Step.Seconds()
			}
			return rate
		})})
	}
	return c
}

func (a axes) latencyChart(row drill.Row, line drill.Timeline) chart {
	return chart{
		Title:  "Latency",
		Figure: "p99 " + duration(row.P99),
		Scale:  a.latency.kind(),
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

package htmlreport

import "github.com/levee/levee/internal/drill"

// leastPart is the least width of a part of the bar, in percent, so that one failure among thousands shows.
const leastPart = 1.5

// An ending is one way in which a request can end. The bar, the chart of requests and the
// legend all draw from this list, so that they agree.
type ending struct {
	Class, Name string
	count       func(drill.Step) int
}

// endings go from the worst to the best. Each request has exactly one.
var endings = []ending{
	{"failed", "Failed", func(s drill.Step) int { return s.Errors }},
	{"wrong", "On a key left stale", func(s drill.Step) int { return s.Spoiled }},
	{"stale", "Stale copy, marked as such", func(s drill.Step) int { return s.StaleReads }},
	{"answered", "Answered", func(s drill.Step) int { return s.Requests - s.Errors - s.Spoiled - s.StaleReads }},
}

func (e ending) total(lines ...drill.Timeline) (n int) {
	for _, line := range lines {
		for _, s := range line.Steps {
			n += e.count(s)
		}
	}
	return n
}

// legendOf has only the endings that some strategy had.
func legendOf(r drill.Result) (legend []ending) {
	for _, e := range endings {
		if e.total(r.Timelines...) > 0 {
			legend = append(legend, e)
		}
	}
	return legend
}

// A part is the share of a strategy's requests that had one ending.
type part struct {
	ending
	Count, Width string
}

// barOf shows shares, which a chart over time cannot: there a burst is one thin step.
func barOf(row drill.Row, line drill.Timeline) (bar []part) {
	for _, e := range endings {
		if n := e.total(line); n > 0 {
			bar = append(bar, part{e, number(n), place(max(100*float64(n)/float64(row.Requests), leastPart))})
		}
	}
	return bar
}

// barFigure puts the worst of the bar into words.
func barFigure(row drill.Row, line drill.Timeline) string {
	of := " of " + number(row.Requests)
	failed, spoiled := endings[0].total(line), endings[1].total(line)
	if failed == 0 && spoiled > 0 {
		return number(spoiled) + of + " on stale keys"
	}
	return number(failed) + of + " failed"
}

// Package report turns figures into Markdown, and judges them against targets.
package report

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A Table is one section of the output.
type Table struct {
	Title, Note string
	Head        []string
	Rows        [][]string
}

// Add appends a row.
func (t *Table) Add(cells ...string) { t.Rows = append(t.Rows, cells) }

// Print writes the table, unless it is empty.
func (t *Table) Print(w io.Writer) {
	if len(t.Rows) == 0 {
		return
	}
	fmt.Fprintf(w, "\n## %s\n\n", t.Title)
	if t.Note != "" {
		fmt.Fprintf(w, "%s\n\n", t.Note)
	}
	rule := slices.Repeat([]string{"---"}, len(t.Head))
	for _, row := range slices.Concat([][]string{t.Head, rule}, t.Rows) {
		fmt.Fprintf(w, "| %s |\n", strings.Join(row, " | "))
	}
}

// Number formats a count in full, and anything else to at least three digits.
func Number[N int | int64 | float64](n N) string {
	x, decimals := float64(n), 0
	if x != math.Trunc(x) {
		decimals = min(max(2-int(math.Floor(math.Log10(math.Abs(x)))), 0), 4)
	}
	text := strconv.FormatFloat(math.Abs(x), 'f', decimals, 64)
	whole, _, _ := strings.Cut(text, ".")
	for i := len(whole) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	if x < 0 {
		return "-" + text
	}
	return text
}

// A Series has one figure for each round.
type Series []float64

// Median is the middle figure, or the mean of the two in the middle.
func (s Series) Median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// Percentile goes by nearest rank.
func (s Series) Percentile(p float64) float64 {
	return slices.Sorted(slices.Values(s))[int(math.Ceil(p*float64(len(s))/100))-1]
}

// Over divides round by round. It is empty if either side did not run.
func (s Series) Over(other Series) Series {
	return s.combine(other, func(a, b float64) float64 { return a / b })
}

// Less subtracts round by round. It is empty if either side did not run.
func (s Series) Less(other Series) Series {
	return s.combine(other, func(a, b float64) float64 { return a - b })
}

func (s Series) combine(other Series, op func(a, b float64) float64) Series {
	results := make(Series, min(len(s), len(other)))
	for i := range results {
		results[i] = op(s[i], other[i])
	}
	return results
}

// String gives the median, and the range if the rounds differ.
func (s Series) String() string {
	if len(s) == 0 {
		return "not run"
	}
	if low, high := slices.Min(s), slices.Max(s); low != high {
		return fmt.Sprintf("%s (%s–%s)", Number(s.Median()), Number(low), Number(high))
	}
	return Number(s[0])
}

// A Bound is a target for a figure.
type Bound struct {
	words string
	holds func(float64) bool
}

// NoTarget is for a figure that is shown and not judged.
var NoTarget = Bound{words: "none"}

// AtMost is met at the limit and below.
func AtMost(limit float64) Bound {
	return Bound{fmt.Sprint("at most ", limit), func(x float64) bool { return x <= limit }}
}

// Under is met below the limit.
func Under(limit float64) Bound {
	return Bound{fmt.Sprint("under ", limit), func(x float64) bool { return x < limit }}
}

// AtLeast is met at the limit and above.
func AtLeast(limit float64) Bound {
	return Bound{fmt.Sprint("at least ", limit), func(x float64) bool { return x >= limit }}
}

// Above is met above the limit.
func Above(limit float64) Bound {
	return Bound{fmt.Sprint("above ", limit), func(x float64) bool { return x > limit }}
}

// Verdict judges the median of s.
func (b Bound) Verdict(s Series) string {
	switch {
	case b.holds == nil:
		return ""
	case b.holds(s.Median()):
		return "met"
	}
	return "**missed**"
}

func (b Bound) String() string { return b.words }

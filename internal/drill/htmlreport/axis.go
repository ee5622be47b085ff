package htmlreport

import (
	"fmt"
	"math"

	"github.com/levee/levee/internal/drill"
)

// Places are percentages of a plot, from its top left. The browser then stretches a
// chart to any width, and its text keeps its size.

type tick struct{ At, Text string }

func place(percent float64) string { return fmt.Sprintf("%.1f%%", percent) }

// roundUp is the least of 1, 2 and 5 times a power of ten that is no less than v.
func roundUp(v float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(v)))
	for _, n := range []float64{1, 2, 5} {
		if n*unit >= v {
			return n * unit
		}
	}
	return 10 * unit
}

// A scale is a vertical axis. It is logarithmic if its floor is above zero.
type scale struct {
	floor, top float64
	marked     []float64
}

func linear(most float64) scale {
	s := scale{top: max(most, 1) * 1.25} // room for the label above a limit
	step := roundUp(max(s.top/4, 1))
	for v := 0.0; v <= s.top; v += step {
		s.marked = append(s.marked, v)
	}
	return s
}

// logarithmic marks powers of ten from least up, which must be one. Its floor lies
// below least, so that least can be told from nothing.
func logarithmic(least, most float64) scale {
	s := scale{floor: least / 2, top: max(most*1.5, least*15)}
	step := 10.0
	if s.top/least >= 1e5 {
		step = 100
	}
	for v := least; v <= s.top; v *= step {
		s.marked = append(s.marked, v)
	}
	return s
}

func (s scale) kind() string {
	if s.floor > 0 {
		return "log"
	}
	return ""
}

func (s scale) y(v float64) float64 {
	if s.floor == 0 {
		return 100 - 100*v/s.top
	}
	return 100 - 100*math.Log(max(v, s.floor)/s.floor)/math.Log(s.top/s.floor)
}

func (s scale) ticks(text func(float64) string) (ticks []tick) {
	for _, v := range s.marked {
		ticks = append(ticks, tick{place(s.y(v)), text(v)})
	}
	return ticks
}

// A timeAxis is in milliseconds.
type timeAxis struct{ from, to float64 }

func (a timeAxis) x(ms float64) float64 { return 100 * (ms - a.from) / (a.to - a.from) }

func (a timeAxis) ticks() (ticks []tick) {
	step := roundUp((a.to - a.from) / 5.5)
	for ms := math.Ceil(a.from/step) * step; ms <= a.to; ms += step {
		ticks = append(ticks, tick{place(a.x(ms)), fmt.Sprintf("%.4gs", ms/1000)})
	}
	return ticks
}

// A mark is a fault's place on the time axis.
type mark struct {
	Name, At, End, Width string
	Late                 bool // its name fits only to the left of it
}

func (a timeAxis) mark(f drill.Fault) mark {
	from, to := a.x(milliseconds(f.From)), a.x(milliseconds(f.To))
	return mark{f.Name, place(from), place(to), place(to - from), from > 50}
}

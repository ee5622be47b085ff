package measure

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/levee/levee/bench/internal/report"
)

// arrivals records when each write began, and when each Store applied it. All its
// memory is taken beforehand, and an arrival costs one reading of the clock.
//
// A key cannot tell which Store decodes it. So a write's first arrivals stand for the
// writer's own and one at each other Store, and any more are counted as repeats.
type arrivals struct {
	own, expected int // for each write, in the writer and in all
	origin        time.Time
	began         []atomic.Int64 // for each write, the time since origin, or zero before it
	counts        []atomic.Int32 // for each write
	micros        []atomic.Int32 // for each write, the delay of each expected arrival
}

func newArrivals(writes, stores, own int) *arrivals {
	expected := own + stores - 1
	return &arrivals{
		own: own, expected: expected, origin: time.Now(),
		began: make([]atomic.Int64, writes), counts: make([]atomic.Int32, writes), micros: make([]atomic.Int32, writes*expected),
	}
}

func (a *arrivals) begin(write int) { a.began[write].Store(max(int64(time.Since(a.origin)), 1)) }

func (a *arrivals) arrive(write int) {
	began := time.Duration(a.began[write].Load())
	if began == 0 { // news of something else, such as the end of a lease
		return
	}
	delay := time.Since(a.origin) - began
	if n := int(a.counts[write].Add(1)); n <= a.expected {
		a.micros[write*a.expected+n-1].Store(int32(delay.Microseconds()))
	}
}

// tally counts the arrivals that are still to come, and those beyond the expected.
func (a *arrivals) tally() (missing, repeats int) {
	for i := range a.counts {
		n := int(a.counts[i].Load())
		missing, repeats = missing+max(a.expected-n, 0), repeats+max(n-a.expected, 0)
	}
	return missing, repeats
}

// delays returns, in milliseconds, the delays at the Stores other than the writer,
// and each write's longest. The writer's are taken to be the shortest, which can only
// make the rest look slower.
func (a *arrivals) delays() (all, longest report.Series) {
	all = make(report.Series, 0, len(a.micros))
	one := make(report.Series, 0, a.expected)
	for write := range a.counts {
		one = one[:0]
		for i := range min(int(a.counts[write].Load()), a.expected) {
			one = append(one, float64(a.micros[write*a.expected+i].Load())/1e3)
		}
		if slices.Sort(one); len(one) > a.own {
			all, longest = append(all, one[a.own:]...), append(longest, one[len(one)-1])
		}
	}
	slices.Sort(all) // once, which makes each percentile cheap
	return all, longest
}

package measure

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee/bench/internal/report"
)

func TestArrivalsLeaveOutTheWriterAndCountWhatIsMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArrivals(2, 3, 2)
		a.arrive(0) // before the write, so not of it
		for write, arrivals := range []int{5, 3} {
			time.Sleep(time.Second)
			a.begin(write)
			for range arrivals {
				time.Sleep(time.Millisecond)
				a.arrive(write)
			}
		}
		if missing, repeats := a.tally(); missing != 1 || repeats != 1 {
			t.Errorf("%d missing and %d repeats, want one of each", missing, repeats)
		}
		all, longest := a.delays()
		if !slices.Equal(all, report.Series{3, 3, 4}) || !slices.Equal(longest, report.Series{4, 3}) {
			t.Errorf("the delays are %v, and the longest %v", all, longest)
		}
	})
}

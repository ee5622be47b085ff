package clock_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee/internal/clock"
)

var anchor = clock.Anchor{Local: clock.Instant(time.Hour), Redis: 1_700_000_000_000_000}

func TestNowFollowsTheClockOfABubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := clock.Now()
		time.Sleep(time.Hour)
		if passed := clock.Now().Sub(start); start <= 0 || passed != time.Hour {
			t.Errorf("%v passed since %d", passed, start)
		}
	})
}

func TestArithmeticSaturatesAtNever(t *testing.T) {
	for _, c := range []struct {
		from clock.Instant
		add  time.Duration
		want clock.Instant
	}{
		{10, 5, 15},
		{10, -5, 5},
		{10, clock.Forever, clock.Never},
		{clock.Never - 1, 2, clock.Never},
		{clock.Never, -time.Hour, clock.Never},
	} {
		if got := c.from.Add(c.add); got != c.want {
			t.Errorf("%d + %d = %d, want %d", c.from, c.add, got, c.want)
		}
	}
	if left := clock.Never.Sub(clock.Now()); left != clock.Forever {
		t.Errorf("Never is %v away", left)
	}
}

func TestInstantComesBackFromItsStamp(t *testing.T) {
	for _, d := range []time.Duration{-time.Minute, 0, time.Microsecond, 100_000 * time.Hour, clock.Forever} {
		want := anchor.Local.Add(d)
		if got := anchor.Instant(anchor.Stamp(want)); got != want {
			t.Errorf("%v from the anchor: got %d, want %d", d, got, want)
		}
	}
}

func TestStampsOutOfRangeKeepTheirOrder(t *testing.T) {
	if got := anchor.Instant(0); got != 0 {
		t.Errorf("1970 is %d, want long ago", got)
	}
	if got := anchor.Instant(math.MaxInt64); got != clock.Never {
		t.Errorf("the largest stamp is %d, want Never", got)
	}
	if got := anchor.Instant(clock.NeverStamp - 1); got <= anchor.Local {
		t.Errorf("the last stamp before Never is %d, in the past", got)
	}
	if got := anchor.Stamp(clock.Never - 1); got != clock.NeverStamp {
		t.Errorf("the last instant before Never is %d, want NeverStamp", got)
	}
}

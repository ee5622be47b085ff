package hotkeys

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee/internal/pipe"
)

func TestHotKeysAreFoundAmongManyColdOnes(t *testing.T) {
	s := New[uint64]()
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 5, 1_000_000)
	for range 120_000 {
		s.Note(zipf.Uint64())
	}
	found := 0
	for _, hot := range s.Top(10) {
		if hot.Key < 10 {
			found++
		}
	}
	if found < 9 {
		t.Errorf("the top ten are %v", s.Top(10))
	}
	if all, none := len(s.Top(math.MaxInt)), len(s.Top(-1)); all != sets*ways || none != 0 {
		t.Errorf("%d keys are tracked, and %d returned for a negative n", all, none)
	}
}

func TestSketchFollowsTrafficAndEstimatesItsRate(t *testing.T) {
	for _, perSecond := range []int{100, 200_000} { // counted in full, and sampled
		synctest.Test(t, func(t *testing.T) {
			s := New[string]()
			traffic := func(key string, perSecond, seconds int) {
				for range seconds {
					for range perSecond {
						s.Note(key)
					}
					time.Sleep(TickEvery)
					s.Tick()
				}
			}
			traffic("old", perSecond, 6)
			if rate := s.Top(1)[0].Rate; math.Abs(rate/float64(perSecond)-1) > 0.05 {
				t.Errorf("a rate of %d is estimated at %v", perSecond, rate)
			}
			traffic("new", perSecond, 4)
			if top := s.Top(5); len(top) != 2 || top[0].Key != "new" {
				t.Errorf("after the change: %v", top)
			}
			traffic("", 0, 120)
			if top := s.Top(5); len(top) != 0 {
				t.Errorf("after a silence: %v", top)
			}
		})
	}
}

func TestPostsAreSummedAndDamageIsPassedOver(t *testing.T) {
	got := Sum(pipe.Reply{"1\n2 a\n3 b+%0A", "1\n4 a\nNaN c\n5 %zz\njunk", "2\n9 d", "", int64(7)})
	if want := "[{a 6} {b \n 3}]"; fmt.Sprint(got) != want {
		t.Errorf("got %q, want %q", fmt.Sprint(got), want)
	}
}

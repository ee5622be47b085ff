package audit

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee/internal/clock"
)

func TestEveryHitOfARoundHasTheSameChance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rounds = 4000
		s, picked := newSampler[string](), map[string]int{}
		for range rounds {
			for _, key := range []string{"first", "hot", "hot", "hot", "hot", "hot", "hot", "last"} {
				s.note(key)
			}
			key, _ := s.next(t.Context(), time.Second)
			picked[key]++
		}
		for key, want := range map[string]int{"first": rounds / 8, "hot": rounds * 6 / 8, "last": rounds / 8} {
			if got := picked[key]; got < want-170 || got > want+170 { // over six standard deviations
				t.Errorf("%q was picked %d times, want about %d", key, got, want)
			}
		}
	})
}

// The readers wake at the very instant at which each round ends.
func TestHitsRaceWithTheEndOfARound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSampler[int]()
		for key := 1; key <= 8; key++ {
			go func() {
				for clock.Sleep(t.Context(), time.Second) {
					s.note(key)
				}
			}()
		}
		for range 500 {
			if key, ok := s.next(t.Context(), time.Second); !ok || key == 0 {
				t.Fatalf("a round gave %d, %v", key, ok)
			}
		}
	})
}

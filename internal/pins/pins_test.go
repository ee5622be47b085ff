package pins

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee/internal/backoff"
	"github.com/levee/levee/internal/clock"
)

func TestKeyThatStaysDueIsRefreshedEverMoreSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := clock.Now()
		var refreshed []time.Duration
		s := New(Config[int]{
			SetPinned: func(int, bool) {},
			DueAt:     func(int) clock.Instant { return start.Add(time.Minute) },
			Refresh: func(keys []int) {
				for range keys {
					refreshed = append(refreshed, clock.Now().Sub(start).Round(time.Second))
				}
			},
			Retries: backoff.Doubling{First: time.Second, Max: 4 * time.Second},
		})
		if err := s.Add(map[int]struct{}{1: {}}); err != nil {
			t.Fatal(err)
		}
		s.Wake()
		ctx, cancel := context.WithTimeout(t.Context(), 72*time.Second)
		defer cancel()
		s.Run(ctx, func() func() { return func() {} })
		if got, want := fmt.Sprint(refreshed), "[1m0s 1m1s 1m3s 1m7s 1m11s]"; got != want {
			t.Errorf("refreshed at %s, want %s", got, want)
		}
	})
}

func TestCallThatWouldPassTheLimitPinsNothing(t *testing.T) {
	pinned := 0
	s := New(Config[int]{SetPinned: func(int, bool) { pinned++ }})
	keys := make(map[int]struct{})
	for i := range Max - 1 {
		keys[i] = struct{}{}
	}
	errs := []error{s.Add(keys), s.Add(map[int]struct{}{-1: {}, -2: {}}), s.Add(map[int]struct{}{0: {}, -1: {}})}
	if errs[0] != nil || !errors.Is(errs[1], ErrTooMany) || errs[2] != nil || pinned != Max {
		t.Errorf("got %v with %d pins", errs, pinned)
	}
}

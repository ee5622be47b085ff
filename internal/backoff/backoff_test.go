package backoff

import (
	"slices"
	"testing"
	"time"
)

func TestPausesDoubleUpToTheLimit(t *testing.T) {
	var got []time.Duration
	var pause time.Duration
	for range 5 {
		pause = Doubling{First: 3, Max: 20}.After(pause)
		got = append(got, pause)
	}
	if want := []time.Duration{3, 6, 12, 20, 20}; !slices.Equal(got, want) {
		t.Errorf("got pauses of %v, want %v", got, want)
	}
}

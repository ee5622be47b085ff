package gateway

import (
	"slices"
	"testing"
	"time"
)

func TestDateHeaderFollowsTheClock(t *testing.T) {
	noon := time.Date(2024, time.June, 1, 14, 0, 0, 0, time.FixedZone("", 2*60*60))
	for _, c := range []struct {
		after time.Duration
		want  string
	}{
		{0, "Sat, 01 Jun 2024 12:00:00 GMT"},
		{999 * time.Millisecond, "Sat, 01 Jun 2024 12:00:00 GMT"},
		{time.Second, "Sat, 01 Jun 2024 12:00:01 GMT"},
		{-time.Hour, "Sat, 01 Jun 2024 11:00:00 GMT"},
	} {
		if got := dateHeader(noon.Add(c.after)); !slices.Equal(got, []string{c.want}) {
			t.Errorf("after %v: got %q, want %q", c.after, got, c.want)
		}
	}
}

func TestAgeHeaderCountsWholeSeconds(t *testing.T) {
	for age, want := range map[time.Duration]string{
		0: "0", 1900 * time.Millisecond: "1", time.Hour - 1: "3599", time.Hour: "3600", 24 * time.Hour: "86400",
	} {
		if got := ageHeader(age); !slices.Equal(got, []string{want}) {
			t.Errorf("%v: got %q, want %q", age, got, want)
		}
	}
}

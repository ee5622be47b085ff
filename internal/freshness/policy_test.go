package freshness

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/local"
)

type config = Config[string, string]

func newPolicy(cfg config) *Policy[string, string] {
	cfg.LocalTTL = clock.Forever
	return New(cfg, local.New[string, string](local.Config{}))
}

func TestVerdictsThroughTheLifeOfAnEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPolicy(config{TTL: 10 * time.Second, RefreshAhead: 0.2, StaleWhileRevalidate: 5 * time.Second, StaleIfError: time.Minute})
		born := clock.Now()
		e, _ := p.NewEntry("k", "v", false, nil, born, 0)
		for _, step := range []struct {
			age   time.Duration
			fails bool
			want  Verdict
		}{
			{7 * time.Second, false, Verdict{Serve: true}},
			{8 * time.Second, false, Verdict{Serve: true, Reload: true}},
			{10 * time.Second, false, Verdict{Serve: true, Stale: true, Reload: true}},
			{15 * time.Second, false, Verdict{}},
			{16 * time.Second, true, Verdict{Serve: true, Stale: true}},
			{17 * time.Second, false, Verdict{}},
			{70 * time.Second, true, Verdict{}},
		} {
			if time.Sleep(born.Add(step.age).Sub(clock.Now())); step.fails {
				p.Failures.Note("k", io.EOF)
			}
			if got := p.Judge("k", e, clock.Now(), true); got != step.want {
				t.Errorf("at %v: got %+v, want %+v", step.age, got, step.want)
			}
		}
	})
}

func TestReadersOwnBoundHoldsHoweverItIsGiven(t *testing.T) {
	gives := func(ttl time.Duration) func(string, string) time.Duration {
		return func(string, string) time.Duration { return ttl }
	}
	for name, c := range map[string]struct {
		cfg    config
		absent bool
		want   time.Duration // 0 if the entry is refused
	}{
		"TTL":                     {cfg: config{TTL: time.Second}, want: time.Second},
		"a longer TTL":            {cfg: config{TTL: 2 * time.Hour}, want: time.Hour},
		"TTLFunc":                 {cfg: config{TTL: time.Hour, TTLFunc: gives(time.Second)}, want: time.Second},
		"TTLFunc of zero":         {cfg: config{TTL: time.Hour, TTLFunc: gives(0)}},
		"TTLFunc that panics":     {cfg: config{TTL: time.Hour, TTLFunc: func(string, string) time.Duration { panic("no") }}},
		"NotFoundTTL":             {cfg: config{TTL: time.Hour, NotFoundTTL: time.Second}, absent: true, want: time.Second},
		"NotFoundTTL that is off": {cfg: config{TTL: time.Hour}, absent: true},
		"SlideUpTo":               {cfg: config{TTL: time.Second, SlideUpTo: 30 * time.Second}, want: 30 * time.Second},
	} {
		now := clock.Now()
		born := now.Add(-time.Minute)
		e := &local.Entry[string]{Born: born, Fresh: born.Add(time.Hour), TTL: time.Hour, Absent: c.absent}
		var got time.Duration
		if newPolicy(c.cfg).Adopt("k", e, now) {
			got = e.Fresh.Sub(born)
		}
		if got != c.want {
			t.Errorf("%s: fresh for %v, want %v", name, got, c.want)
		}
	}
}

// adoptAged returns for how long a record stays fresh that is 40 minutes into the TTL that it was written with.
func adoptAged(ttlFunc func() time.Duration, written time.Duration) time.Duration {
	p := newPolicy(config{TTLFunc: func(string, string) time.Duration { return ttlFunc() }})
	now := clock.Now()
	born := now.Add(-40 * time.Minute)
	e := &local.Entry[string]{Born: born, Fresh: born.Add(written), TTL: written}
	p.Adopt("k", e, now)
	return max(e.Fresh.Sub(now), 0)
}

func TestTTLThatCountsDownToAnExpiryIsNotCutInHalf(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		expiry := time.Now().Add(20 * time.Minute)
		countdown := func() time.Duration {
			time.Sleep(time.Microsecond) // a real call takes some time
			return time.Until(expiry)
		}
		if left := adoptAged(countdown, time.Hour); left != 20*time.Minute {
			t.Errorf("it is fresh for %v more", left)
		}
		if left := adoptAged(countdown, 2*time.Hour); left != 0 {
			t.Errorf("a record that was written by another rule is fresh for %v more", left)
		}
	})
}

func TestTTLThatFallsFasterThanTimeIsNoCountdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ttl := 30 * time.Minute
		random := func() time.Duration {
			time.Sleep(time.Microsecond)
			ttl -= 5 * time.Microsecond
			return ttl
		}
		if left := adoptAged(random, time.Hour); left != 0 {
			t.Errorf("it is fresh for %v more", left)
		}
	})
}

func TestLoadWithinTheLagOfAWriteLastsOnlyUntilThatEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPolicy(config{TTL: time.Hour, StaleIfError: time.Hour, ReplicaLag: time.Second})
		p.Lag.NoteWrite("k", clock.Now())
		now := clock.Now()
		e, _ := p.NewEntry("k", "v", false, nil, now, p.Lag.End("k", 0))
		if end := now.Add(time.Second); e.Fresh != end || p.LastResortUntil("k", e) != end {
			t.Errorf("it is fresh for %v and kept for %v", e.Fresh.Sub(now), p.KeepUntil(e).Sub(now))
		}
	})
}

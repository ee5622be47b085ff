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
		e, _ := p.NewEntry("k", "v", false, born, 0)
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

func TestTTLThatCountsDownToAnExpiryIsNotCutInHalf(t *testing.T) {
	left := 20 * time.Minute
	p := newPolicy(config{TTLFunc: func(string, string) time.Duration {
		left -= 100 * time.Nanosecond // as time.Until does from call to call
		return left
	}})
	now := clock.Now()
	born := now.Add(-40 * time.Minute)
	for _, written := range []time.Duration{time.Hour, 2 * time.Hour} {
		e := &local.Entry[string]{Born: born, Fresh: born.Add(written), TTL: written}
		if p.Adopt("k", e, now); e.Fresh.Sub(now).Round(time.Second) != 20*time.Minute {
			t.Errorf("written for %v, it is fresh for %v more", written, e.Fresh.Sub(now))
		}
	}
}

func TestLoadWithinTheLagOfAWriteLastsOnlyUntilThatEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPolicy(config{TTL: time.Hour, StaleIfError: time.Hour, ReplicaLag: time.Second})
		p.Lag.NoteWrite("k")
		now := clock.Now()
		e, _ := p.NewEntry("k", "v", false, now, p.Lag.End(p.Lag.AfterWrite("k"), 0))
		if end := now.Add(time.Second); e.Fresh != end || p.LastResortUntil("k", e) != end {
			t.Errorf("it is fresh for %v and kept for %v", e.Fresh.Sub(now), p.KeepUntil(e).Sub(now))
		}
	})
}

package local

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func newTier() *Tier[string, int] { return New[string, int](Config{Entries: 100, Stale: time.Minute}) }

func freshFor(ttl time.Duration) *Entry[int] {
	e := &Entry[int]{Fresh: clock.Now().Add(ttl)}
	e.SetFastPathUntil(clock.Never)
	return e
}

func TestKeyHasAValueOrANotFoundButNeverBoth(t *testing.T) {
	tier, value, absent := newTier(), freshFor(time.Hour), &Entry[int]{Absent: true}
	tier.Put("k", value)
	tier.Put("k", absent)
	if tier.Value("k") != nil || tier.Absent("k") != absent || tier.Peek("k") != absent {
		t.Error("the not-found has not replaced the value")
	}
	tier.Put("k", value)
	if tier.Value("k") != value || tier.Absent("k") != nil {
		t.Error("the value has not replaced the not-found")
	}
	if tier.Drop("k"); tier.Peek("k") != nil {
		t.Error("the entry has outlived Drop")
	}
}

func TestFastPathEndsWithFreshness(t *testing.T) {
	tier, e := newTier(), freshFor(time.Second)
	tier.Put("k", e)
	if !tier.OnFastPath(e, e.Fresh-1) || tier.OnFastPath(e, e.Fresh) || tier.OnFastPath(nil, 0) {
		t.Error("want the fast path for a fresh entry alone")
	}
}

func TestMarkSeparatesEntriesOnAClockThatStandsStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tier := newTier()
		for range 3 {
			before, after := freshFor(time.Hour), freshFor(time.Hour)
			tier.Put("before", before)
			tier.MarkUnverified()
			tier.Put("after", after)
			if !tier.Unverified(before) || tier.OnFastPath(before, clock.Now()) || tier.Unverified(after) {
				t.Fatal("want only the earlier entry unverified")
			}
		}
	})
}

func TestPinnedEntryNeedsNoRoomButObeysWrites(t *testing.T) {
	for name, write := range map[string]func(*Tier[string, int]){
		"Drop":  func(tier *Tier[string, int]) { tier.Drop("k") },
		"Clear": (*Tier[string, int]).Clear,
		"Close": (*Tier[string, int]).Close,
	} {
		tier, e := New[string, int](Config{}), freshFor(time.Hour)
		tier.SetPinned("k", true)
		tier.Put("k", e)
		tier.Put("other", freshFor(time.Hour))
		if tier.Value("k") != e || tier.Value("other") != nil || tier.Pins() != 1 {
			t.Fatal("want only the pinned key in a tier that is off")
		}
		if write(tier); tier.Value("k") != nil {
			t.Errorf("the pinned entry has outlived %s", name)
		}
	}
}

func TestSweepKeepsWhatIsStillOfUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tier := newTier()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go tier.Sweep(ctx)
		tier.Put("over", freshFor(time.Second))
		tier.Put("stale", freshFor(time.Minute))
		time.Sleep(3*sweepEvery + time.Second)
		if tier.Peek("over") != nil || tier.Peek("stale") == nil {
			t.Error("want only the entry past its stale window gone")
		}
	})
}

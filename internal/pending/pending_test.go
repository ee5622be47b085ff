package pending

import (
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee/internal/clock"
)

func every(string) bool { return true }

func TestKeyThatIsWrittenAgainWhileItIsSentStaysDeferred(t *testing.T) {
	var w Writes
	w.Defer(MaxDeferred, "a", "b")
	_, writes := w.ToSend(MaxDeferred, every)
	w.Defer(MaxDeferred, "a")
	for _, write := range writes {
		w.Sent(write)
	}
	if !w.Has("a") || w.Has("b") || w.Len() != 1 {
		t.Errorf("%d writes are left, want only the second of a", w.Len())
	}
}

func TestOneKeyPastTheLimitDefersTheWholeCache(t *testing.T) {
	var w Writes
	w.Defer(2, "a", "b")
	if w.Defer(2, "a"); w.Has("other") {
		t.Fatal("a repeated key has counted twice")
	}
	w.Defer(2, "c")
	all, writes := w.ToSend(MaxDeferred, every)
	if !w.Has("other") || all == 0 || len(writes) > 0 {
		t.Fatalf("got %d and %v, want one write of the whole cache", all, writes)
	}
	w.DeferAll()
	if w.SentAll(all); w.Len() != 1 {
		t.Error("the later write of the whole cache is lost")
	}
}

func TestRepeatFindsTheWritesThatMayBeLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Writes
		for _, id := range []string{"safe", "within the margin", "lost"} {
			time.Sleep(RepeatMargin)
			w.Remember(id, w.Repairs())
		}
		onItsWay := w.Repairs()
		ids, complete := w.Repeat(clock.Now())
		if !complete || !slices.Equal(ids, []string{"within the margin", "lost"}) {
			t.Errorf("got %q, complete: %v", ids, complete)
		}
		if w.Remember("late", onItsWay); !w.Has("late") {
			t.Error("a write that was acknowledged during the repair is not repeated")
		}
	})
}

func TestRepeatOfForgottenWritesDefersTheWholeCache(t *testing.T) {
	var w Writes
	since := clock.Now() - 1
	for i := range MaxRemembered + 1 {
		w.Remember(strconv.Itoa(i), 0)
	}
	if _, complete := w.Repeat(since); complete || !w.Has("any key") {
		t.Error("want a write of the whole cache")
	}
}

func TestForgottenWriteWithinTheMarginDefersTheWholeCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Writes
		for i := range MaxRemembered + 1 {
			w.Remember(strconv.Itoa(i), 0)
		}
		time.Sleep(RepeatMargin + time.Nanosecond)
		if _, complete := w.Repeat(clock.Now()); !complete {
			t.Error("a write from before the margin has counted")
		}
		if _, complete := w.Repeat(clock.Now() - 1); complete {
			t.Error("a forgotten write within the margin is not repeated")
		}
	})
}

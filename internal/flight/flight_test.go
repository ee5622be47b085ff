package flight

import (
	"errors"
	"io"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/origin"
	"github.com/levee/levee/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

type (
	table      = Table[string, string]
	testFlight = Flight[string, string]
)

var (
	caller = Interest{Class: origin.Caller}
	gone   = make(chan struct{})
)

func init() { close(gone) }

func newTestTable() *table {
	return NewTable(local.New[string, string](local.Config{Entries: 100}), 3)
}

func answerOf(value string) Answer[string] {
	return Answer[string]{Entry: &local.Entry[string]{Value: value, Fresh: clock.Now().Add(time.Hour)}, Source: Origin}
}

func forever(string, *local.Entry[string]) clock.Instant { return clock.Never }

func join(t *testing.T, tb *table, want Role) *testFlight {
	t.Helper()
	f, role, err := tb.Join("k", tb.local.Peek("k"), caller)
	if err != nil || role != want {
		t.Fatalf("joined in role %d with error %v, want role %d", role, err, want)
	}
	return f
}

// wantAnswer is for a caller who will not wait. An empty value means no answer.
func wantAnswer(t *testing.T, f *testFlight, want string) {
	t.Helper()
	var got string
	if a, _ := f.Wait(gone, caller, false); a.Entry != nil {
		got = a.Entry.Value
	}
	if got != want {
		t.Fatalf("the caller got %q, want %q", got, want)
	}
}

func wantLocal(t *testing.T, tb *table, want string) {
	t.Helper()
	var got string
	if e := tb.local.Peek("k"); e != nil {
		got = e.Value
	}
	if got != want {
		t.Fatalf("the local tier has %q, want %q", got, want)
	}
}

func eachFence(t *testing.T, test func(t *testing.T, tb *table, fence func())) {
	for name, fence := range map[string]func(*table){
		"Fence":          func(tb *table) { tb.Fence("k") },
		"FenceAll":       (*table).FenceAll,
		"MarkUnverified": (*table).MarkUnverified,
	} {
		t.Run(name, func(t *testing.T) {
			tb := newTestTable()
			test(t, tb, func() { fence(tb) })
		})
	}
}

func TestReadFromBeforeAFenceIsThrownAway(t *testing.T) {
	eachFence(t, func(t *testing.T, tb *table, fence func()) {
		f := join(t, tb, Starter)
		fence()
		join(t, tb, Joiner)
		if f.EndWithHit(answerOf("old")) || f.KeepStale(answerOf("old").Entry) {
			t.Fatal("the flight has used a read from before the fence")
		}
		f.BeginRead()
		f.EndWithHit(answerOf("new"))
		wantAnswer(t, f, "new")
		wantLocal(t, tb, "new")
	})
}

func TestLoadFromBeforeAFenceAnswersOnlyItsOwnCallers(t *testing.T) {
	eachFence(t, func(t *testing.T, tb *table, fence func()) {
		old := join(t, tb, Starter)
		old.ReserveLoadSlot()
		fence()
		join(t, tb, Starter)
		old.End(answerOf("old"), Store)
		wantAnswer(t, old, "old")
		wantLocal(t, tb, "")
	})
}

func TestThirdLoadOfAKeyWaitsForASlot(t *testing.T) {
	tb, wake := newTestTable(), make(chan struct{}, 1)
	var flights []*testFlight
	for i := range 3 {
		tb.Fence("k")
		flights = append(flights, join(t, tb, Starter))
		if got := flights[i].ReserveLoadSlot(); got != (i < loadSlots) {
			t.Fatalf("flight %d got a slot: %v", i, got)
		}
	}
	flights[0].ReleaseLoadSlot() // it is detached, so it must stay counted
	if flights[2].Poll(wake).SlotFree {
		t.Fatal("a detached flight has given up its slot")
	}
	flights[0].End(Answer[string]{Err: io.EOF}, Leave)
	<-wake
	if !flights[2].ReserveLoadSlot() {
		t.Error("the slot is not free")
	}
}

func TestStaleCopyIsOnOfferUntilAWrite(t *testing.T) {
	tb := newTestTable()
	tb.local.Put("k", answerOf("stale").Entry)
	f := join(t, tb, Starter)
	f.AllowStale(forever)
	wantAnswer(t, f, "stale")
	if f.EndIfAbandoned() {
		t.Fatal("the reload has ended with the caller who took the copy")
	}
	tb.Fence("k")
	f.AllowStale(forever)
	wantAnswer(t, join(t, tb, Joiner), "")
}

func TestEarlyAnswerIsKeptFromLatecomersAndHidesTheOldEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tb, loaded := newTestTable(), answerOf("new")
		tb.local.Put("k", answerOf("old").Entry)
		f := join(t, tb, Starter)
		f.ReserveLoadSlot()
		f.AnswerEarly(loaded)
		wantAnswer(t, f, "new")
		wantLocal(t, tb, "")

		join(t, tb, Latecomer)
		left := make(chan bool, 1)
		go func() {
			_, ok := f.Wait(nil, caller, true)
			left <- ok
		}()
		if synctest.Wait(); len(left) > 0 {
			t.Fatal("the latecomer has not waited for the end")
		}
		f.End(loaded, Store)
		<-left
		wantLocal(t, tb, "new")
	})
}

func TestBackgroundReloadKeepsTheOldEntryUntilItsEnd(t *testing.T) {
	tb, old := newTestTable(), answerOf("old").Entry
	tb.local.Put("k", old)
	f, _, _ := tb.Join("k", old, Interest{Unattended: true})
	f.AnswerEarly(answerOf("new"))
	wantLocal(t, tb, "old")
}

func TestCallerWhoMissedAFlightsEndGetsItsEntry(t *testing.T) {
	tb := newTestTable()
	join(t, tb, Starter).End(answerOf("v"), Store)
	f, role, _ := tb.Join("k", nil, caller)
	if wantAnswer(t, f, "v"); role == Starter || tb.Len() != 0 {
		t.Error("a second flight has started")
	}
}

func TestSetStoresOnlyIfItsOwnWriteWasTheOnlyOne(t *testing.T) {
	for fences, want := range map[int]string{1: "set", 2: ""} {
		tb := newTestTable()
		end := tb.BeginSet("k")
		for range fences {
			tb.Fence("k")
		}
		end(answerOf("set").Entry)
		wantLocal(t, tb, want)
	}
}

func TestTableHasALimitAndDrainsAtClose(t *testing.T) {
	tb := newTestTable()
	var flights []*testFlight
	for _, key := range []string{"a", "b", "c"} {
		f, _, _ := tb.Join(key, nil, caller)
		flights = append(flights, f)
	}
	if _, _, err := tb.Join("d", nil, Interest{Class: origin.Batch}); !errors.Is(err, errs.ErrOverloaded) {
		t.Errorf("got %v past the limit", err)
	}
	drained := tb.Close()
	if _, _, err := tb.Join("a", nil, caller); !errors.Is(err, errs.ErrClosed) {
		t.Errorf("got %v after Close", err)
	}
	for _, f := range flights {
		if wantAnswer(t, f, ""); !f.EndIfAbandoned() {
			t.Fatal("a flight with no callers goes on")
		}
	}
	<-drained
	for i := range tb.shards {
		if n := len(tb.shards[i].keys); n > 0 {
			t.Errorf("%d keys are left in a shard", n)
		}
	}
}

func TestFloodLeavesRoomForSmallerAndMoreUrgentCalls(t *testing.T) {
	tb := newTestTable()
	for _, in := range []Interest{
		{Class: origin.Batch, Keys: 1},
		{Class: origin.Caller, Keys: MaxKeys},
		{Class: origin.Caller, Keys: 1000},
		{Class: origin.Caller, Keys: 500},
		{Class: origin.Caller, Keys: 1},
		{Class: origin.Critical, Keys: MaxKeys},
	} {
		before := tb.Len()
		for err := error(nil); err == nil; {
			_, _, err = tb.Join(strconv.Itoa(tb.Len()), nil, in)
		}
		if room := tb.Len() - before; room < in.Keys {
			t.Errorf("%+v had room for %d keys", in, room)
		}
	}
	if n := tb.flights.Load(); n != 3+20_480 {
		t.Errorf("the full table has %d flights", n)
	}
}

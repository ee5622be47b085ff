package main

import (
	"encoding/json"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/levee/levee/bench/internal/measure"
	"github.com/levee/levee/bench/internal/work"
)

// Each measurement checks its own values and tiers, so a run without an error
// says a good deal. No time is asserted.
func TestEveryMeasurementRuns(t *testing.T) {
	if testing.Short() {
		t.Skip("starts Redis")
	}
	tiny := measure.Config{
		Rounds: 1, Length: 2 * time.Millisecond,
		Keys: 64, Callers: 20, Load: 10 * time.Millisecond,
		ColdKeys: 20, AbsentKeys: 50, OutageWait: 100 * time.Millisecond,
		RoundTrip: 20 * time.Millisecond, Invalidations: 5, Entries: []int{100, 200},
		Stores: []int{3}, Idle: 50 * time.Millisecond, Writes: 5,
		LoneWrites: 3, WriteStores: []int{2, 5}, WriteRate: 400, Writing: 50 * time.Millisecond, LargeWrite: 70, LargeStores: []int{2, 4}, Caches: 9,
		LedgerStores: []int{4}, Busy: 100 * time.Millisecond, Checkouts: 3,
	}
	// Side by side, each on a Redis of its own, since most of the time is waiting.
	// With too many at once, a small machine would make levee's calls time out.
	slots := make(chan struct{}, 6)
	var running sync.WaitGroup
	outputs := make([]strings.Builder, len(measure.All))
	for i, m := range measure.All {
		running.Go(func() {
			slots <- struct{}{}
			defer func() { <-slots }()
			if err := run(t.Context(), options{Config: tiny, measurements: []string{m.Name}}, &outputs[i], io.Discard); err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()
	var out string
	for i := range outputs {
		out += outputs[i].String()
	}
	for _, want := range []string{
		"| round trips | at most 1 | 1 | met |",
		"| Lone miss | round trips waited for | at most 2 |",
		"less those of a bare HMGET and decode | at most 5 |",
		"| Redis hit, one goroutine, with a deadline | speed ÷ a plain GET and decode | none |",
		"| Redis hit, 64 goroutines, on a Cluster | speed ÷ a pipelined GET and decode | none |",
		"| Loads for 20 callers of one cold key | 1 |",
		"| 50 | 50 | 50 | 50 | 50 |\n| Reads answered", // every peer loads every absent key
		"| A slow load overwrites an invalidation | no |",
		"| Waiters that fail when the first caller cancels, of 50 | 0 |",
		"| 45 busy Stores, Redis killed | 12 |",
		"| Of another tenant |",
		"| 4 | 16 |",
		"| 3 | 3 |", // a write is one message to each Store
		"| A lone write reaching another Store | p50 ÷ a bare publish-to-receive | none |",
		"| 2 | 20 of 20 |", // 20 writes, each heard by every other Store
		"| 5 | 80 of 80 |",
		"| 400 writes a second among 5 | Redis CPU ÷ that among 2 | at most 3 |",
		"| 2 | 70 | 1 |",
		"| 4 | 70 | 1 |",
		"| commands a second for each added cache | at most 0.01 |",
	} {
		if !strings.Contains(out, want) {
			t.Errorf("the output lacks %q", want)
		}
	}
	const targets = 31
	if n := strings.Count(out, "| met |") + strings.Count(out, "| **missed** |"); n != targets {
		t.Errorf("%d verdicts, want %d", n, targets)
	}
	if t.Failed() {
		t.Log(out)
	}
}

func TestTheValueHasItsStatedSize(t *testing.T) {
	for _, id := range []int64{work.FirstID, work.FirstID + 8999, 9 * work.FirstID} {
		if data, err := json.Marshal(work.NewProduct(id, 0)); err != nil || len(data) != work.EncodedSize {
			t.Errorf("%s is %d bytes (%v), want %d", data, len(data), err, work.EncodedSize)
		}
	}
}

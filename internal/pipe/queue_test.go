package pipe

import (
	"fmt"
	"testing"
	"time"
)

func backlog(calls int) *queue {
	q := &queue{callsEach: maxBatchCalls}
	for range calls {
		q.add(Command("k"))
	}
	return q
}

func wantSizes(t *testing.T, batches []*batch, want string) {
	t.Helper()
	var sizes []int
	for _, b := range batches {
		sizes = append(sizes, len(b.calls))
	}
	if got := fmt.Sprint(sizes); got != want {
		t.Errorf("got pipelines of %s, want %s", got, want)
	}
}

func TestUrgentCallsPassABacklogButDoNotStarveIt(t *testing.T) {
	q := backlog(1)
	q.add(Command("k").Urgent())
	wantSizes(t, q.batches, "[2]")

	q = backlog(3 * maxBatchCalls)
	var sent []*batch
	for range 4 {
		q.add(Command("k").Urgent())
		sent = append(sent, q.next())
	}
	wantSizes(t, sent, "[1 512 2 512]")
}

func TestLargeRepliesAreSpreadOverPipelinesUpToALimit(t *testing.T) {
	q, taken := backlog(0), 0
	for range 3 * maxBatches {
		if q.add(Command("k").Expecting(maxBatchBytes / 2)) {
			taken++
		}
	}
	wantSizes(t, q.batches[:3], "[2 2 2]")
	if taken != 2*maxBatches {
		t.Errorf("%d calls were queued", taken)
	}
}

func TestPipelinesShrinkForASlowServerAndGrowAgain(t *testing.T) {
	q := backlog(0)
	for _, step := range []struct {
		perCall time.Duration
		want    int
	}{{10 * time.Millisecond, 32}, {time.Second, minBatchCalls}, {time.Microsecond, maxBatchCalls}} {
		for range 10 {
			q.fit(q.callsEach, time.Duration(q.callsEach)*step.perCall, time.Second)
		}
		if q.callsEach != step.want {
			t.Errorf("at %v a call, a pipeline has %d, want %d", step.perCall, q.callsEach, step.want)
		}
	}
}

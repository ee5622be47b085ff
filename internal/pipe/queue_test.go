package pipe

import (
	"fmt"
	"testing"
	"time"
)

func add(q *queue, n int, change func(*Call) *Call) (added int) {
	for range n {
		if q.add(change(Command("k")), 1) {
			added++
		}
	}
	return added
}

func plain(c *Call) *Call { return c }

// wantPipelines takes pipelines until the queue is empty, and writes each as urgent+ordinary.
func wantPipelines(t *testing.T, q *queue, want string) {
	t.Helper()
	var got []string
	for !q.empty() {
		urgent, calls := 0, q.take(nil, maxPipelineCalls)
		for _, c := range calls {
			if c.urgent {
				urgent++
			}
		}
		got = append(got, fmt.Sprintf("%d+%d", urgent, len(calls)-urgent))
	}
	if fmt.Sprint(got) != want {
		t.Errorf("got pipelines of %v, want %s", got, want)
	}
}

func TestUrgentCallsPassABacklogButDoNotStarveIt(t *testing.T) {
	q := new(queue)
	add(q, 1000, plain)
	add(q, 1, (*Call).Urgent)
	wantPipelines(t, q, "[1+511 0+489]")

	add(q, 1000, (*Call).Urgent)
	add(q, 300, plain)
	wantPipelines(t, q, "[256+256 468+44 276+0]")
}

func TestLargeRepliesAreSpreadOverPipelines(t *testing.T) {
	q, size := new(queue), new(SizeEstimate)
	expecting := func(c *Call) *Call { return c.Expecting(size) }
	add(q, 20, expecting)
	wantPipelines(t, q, "[0+8 0+8 0+4]") // nothing is known yet

	add(q, 6, expecting)
	size.Note(maxPipelineBytes / 2) // what is learned applies to calls that are queued already
	wantPipelines(t, q, "[0+2 0+2 0+2]")

	for range 30 {
		size.Note(100)
	}
	add(q, 600, expecting)
	wantPipelines(t, q, "[0+512 0+88]")
}

func TestQueueHasALimit(t *testing.T) {
	value := make([]byte, maxPipelineBytes)
	large := func(*Call) *Call { return Command("k", "set", "k", value) }
	q := new(queue)
	if n := add(q, 2000, large); n != 1024 {
		t.Errorf("%d calls of 1 MiB were queued", n)
	}
	if add(q, 1, (*Call).Urgent) != 1 {
		t.Error("a backlog keeps an urgent call out")
	}
}

// settle has a sizer observe full pipelines, after a heartbeat that gives it the round trip.
func settle(z *sizer, roundTrip, perCall, timeout time.Duration) {
	z.observe(1, roundTrip, 0, timeout)
	for range 10 {
		z.observe(z.maxCalls, roundTrip, time.Duration(z.maxCalls)*perCall, timeout)
	}
}

func TestPipelinesShrinkForASlowServerAndGrowAgain(t *testing.T) {
	z := &sizer{maxCalls: maxPipelineCalls}
	for _, step := range []struct {
		perCall time.Duration
		want    int
	}{{10 * time.Millisecond, 32}, {time.Second, minPipelineCalls}, {time.Microsecond, maxPipelineCalls}} {
		if settle(z, 0, step.perCall, time.Second); z.maxCalls != step.want {
			t.Errorf("at %v a call, a pipeline has %d, want %d", step.perCall, z.maxCalls, step.want)
		}
	}
}

func TestPipelinesGrowAfterAStallWhateverTheRoundTrip(t *testing.T) {
	for roundTrip := time.Duration(0); roundTrip < time.Second; roundTrip += 50 * time.Millisecond {
		z := &sizer{maxCalls: maxPipelineCalls}
		z.shrink(16)
		want := maxPipelineCalls
		if roundTrip >= farRoundTrip {
			want = maxFarPipelineCalls
		}
		if settle(z, roundTrip, 10*time.Microsecond, time.Second); z.maxCalls != want {
			t.Errorf("at a round trip of %v, a pipeline has %d, want %d", roundTrip, z.maxCalls, want)
		}
		if z.observe(1, 0, 0, time.Second); z.maxCalls != maxPipelineCalls {
			t.Errorf("with Redis near again, a pipeline has %d", z.maxCalls)
		}
	}
}

func TestPipelinesDoNotGrowPastWhatAServerDoesBeforeItsFirstReply(t *testing.T) {
	z := &sizer{maxCalls: minPipelineCalls}
	for range 10 {
		z.observe(z.maxCalls, time.Duration(z.maxCalls)*10*time.Millisecond, 0, time.Second)
	}
	if z.maxCalls != 32 {
		t.Errorf("a pipeline has %d", z.maxCalls)
	}
}

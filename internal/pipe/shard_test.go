package pipe

import (
	"fmt"
	"testing"
)

// stalled is a shard that is up and sends nothing.
func stalled() *Shard {
	s := new(Shard)
	s.work.L = &s.mu
	s.up.Store(true)
	return s
}

func (s *Shard) sizes() string {
	var sizes []int
	for _, b := range s.queue {
		sizes = append(sizes, len(b.calls))
	}
	return fmt.Sprint(sizes)
}

func TestUrgentCallsPassABacklog(t *testing.T) {
	s := stalled()
	s.enqueue([]*Call{Command("k").Urgent()}) // with no backlog, it shares a pipeline
	for range 2 * maxBatchCalls {
		s.enqueue([]*Call{Command("k")})
	}
	s.enqueue([]*Call{Command("k").Urgent(), Command("k"), Command("k").Urgent(), Command("k").Urgent()})
	if got, want := s.sizes(), "[3 512 512 2]"; got != want {
		t.Errorf("got pipelines of %s, want %s", got, want)
	}
}

func TestLargeRepliesAreSpreadOverPipelinesUpToALimit(t *testing.T) {
	s := stalled()
	var last *Call
	for i := range 2*maxBatches + 1 {
		last = Command("k").Expecting(maxBatchBytes / 2)
		if s.enqueue([]*Call{last}); i == 4 && s.sizes() != "[2 2 1]" {
			t.Errorf("got pipelines of %s", s.sizes())
		}
	}
	if last.err == nil {
		t.Errorf("the queue has grown to %d pipelines", len(s.queue))
	}
}

func TestUrgentCallsDoNotStarveTheRest(t *testing.T) {
	s := stalled()
	for range 3 * maxBatchCalls {
		s.enqueue([]*Call{Command("k")})
	}
	var sent []int
	for range 4 {
		s.enqueue([]*Call{Command("k").Urgent()})
		sent = append(sent, len(s.next().calls))
	}
	if got, want := fmt.Sprint(sent), "[1 512 2 512]"; got != want {
		t.Errorf("sent pipelines of %s, want %s", got, want)
	}
}

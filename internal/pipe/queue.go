package pipe

import (
	"slices"
	"sync"
	"time"

	"github.com/levee/levee/internal/clock"
)

const (
	maxBatchCalls = 512     // calls in one pipeline
	minBatchCalls = 8       // to which timeouts can bring that down
	maxBatchBytes = 1 << 20 // a pipeline this large takes no more calls
	maxBatches    = 1024    // pipelines waiting
)

// A batch is the calls that share a pipeline, and so a timeout.
type batch struct {
	calls  []*Call
	bytes  int
	anchor clock.Anchor
	made   clock.Instant
	jumped bool // ahead of a backlog

	end  sync.Once
	err  error
	done chan struct{}
}

func newBatch() *batch { return &batch{made: clock.Now(), done: make(chan struct{})} }

func (b *batch) add(c *Call) {
	c.batch = b
	b.calls = append(b.calls, c)
	b.bytes += c.size()
}

func (b *batch) finish(err error) {
	b.end.Do(func() {
		b.err = err
		close(b.done)
	})
}

// A queue is the batches that wait for a shard's senders. The shard's lock guards it.
type queue struct {
	batches    []*batch
	lastJumped bool
	callsEach  int
}

// add reports false if the queue is full. The call goes last or, if it is urgent and
// there is a backlog, behind the other urgent calls.
func (q *queue) add(c *Call) bool {
	place, jumps := len(q.batches), c.urgent && len(q.batches) > 1
	if i := q.firstOrdinary(jumps); i >= 0 {
		place = i
	}
	if place > 0 {
		if b := q.batches[place-1]; len(b.calls) < q.callsEach && b.bytes < maxBatchBytes {
			b.add(c)
			return true
		}
	}
	if place >= maxBatches {
		return false
	}
	b := newBatch()
	b.jumped = jumps
	b.add(c)
	q.batches = slices.Insert(q.batches, place, b)
	return true
}

// firstOrdinary returns the place of the first batch that did not jump, or -1 if
// there is none or it is not wanted.
func (q *queue) firstOrdinary(wanted bool) int {
	if !wanted {
		return -1
	}
	return slices.IndexFunc(q.batches, func(b *batch) bool { return !b.jumped })
}

// next takes a batch. Those that have jumped get every other turn, or a trickle of
// writes would starve the reads.
func (q *queue) next() *batch {
	i := max(q.firstOrdinary(q.lastJumped), 0)
	b := q.batches[i]
	q.batches, q.lastJumped = slices.Delete(q.batches, i, i+1), b.jumped
	return b
}

// fit sizes batches by how long one took. A server too slow for a full batch would
// otherwise time out on the same deferred writes for ever.
func (q *queue) fit(calls int, took, timeout time.Duration) {
	switch {
	case took > timeout/2 && calls > minBatchCalls:
		q.callsEach = max(min(q.callsEach, calls/2), minBatchCalls)
	case took < timeout/8 && calls >= q.callsEach:
		q.callsEach = min(2*q.callsEach, maxBatchCalls)
	}
}

package pipe

import "github.com/levee/levee/internal/clock"

// What may wait in each of a shard's two lines.
const (
	maxQueuedCalls = 1024 * maxPipelineCalls
	maxQueuedBytes = 1024 * maxPipelineBytes
)

// A queue is the calls that wait for a shard's senders. The shard's lock guards it.
type queue struct {
	urgent, ordinary line
}

// A line is calls in the order of their arrival.
type line struct {
	first, last  *Call
	calls, bytes int
}

func (q *queue) empty() bool { return q.urgent.first == nil && q.ordinary.first == nil }

// add reports false if there is no room for the call.
func (q *queue) add(c *Call, now clock.Instant) bool {
	l := &q.ordinary
	if c.urgent {
		l = &q.urgent
	}
	if l.calls >= maxQueuedCalls || l.bytes >= maxQueuedBytes {
		return false
	}
	if l.first == nil {
		l.first = c
	} else {
		l.last.next = c
	}
	l.last, c.queuedAt = c, now
	l.calls++
	l.bytes += c.requestSize()
	return true
}

// pop removes the first call, and returns it with the size of its request.
func (l *line) pop() (c *Call, bytes int) {
	c = l.first
	if l.first, c.next = c.next, nil; l.first == nil {
		l.last = nil
	}
	bytes = c.requestSize()
	l.calls--
	l.bytes -= bytes
	return c, bytes
}

// take appends the calls of the next pipeline, of at most maxCalls, to calls. Urgent
// ones go first. While others wait they get only half of the room, or a flood of
// writes would starve the reads.
func (q *queue) take(calls []*Call, maxCalls int) []*Call {
	bytes := 0
	fill := func(l *line, maxCalls, maxBytes int) {
		for l.first != nil && len(calls) < maxCalls && bytes < maxBytes {
			c, size := l.pop()
			calls = append(calls, c)
			bytes += size + c.replySize.get()
		}
	}
	fill(&q.urgent, maxCalls/2, maxPipelineBytes/2)
	bytes = min(bytes, maxPipelineBytes/2) // one large value must not take the other half too
	fill(&q.ordinary, maxCalls, maxPipelineBytes)
	fill(&q.urgent, maxCalls, maxPipelineBytes)
	return calls
}

// failBefore fails the calls that were queued before the given time.
func (q *queue) failBefore(t clock.Instant, err error) {
	for _, l := range [...]*line{&q.urgent, &q.ordinary} {
		for l.first != nil && l.first.queuedAt < t {
			c, _ := l.pop()
			c.fail(err)
		}
	}
}

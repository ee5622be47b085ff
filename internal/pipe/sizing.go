package pipe

import (
	"sync/atomic"
	"time"
)

const (
	maxPipelineCalls = 512
	minPipelineCalls = 8       // to which a slow server can bring that down
	maxPipelineBytes = 1 << 20 // a pipeline this large takes no more calls

	// Each sender makes one round trip at a time. So beyond farRoundTrip pipelines may
	// grow further, or they would carry only a few thousand calls a second.
	farRoundTrip        = 10 * time.Millisecond
	maxFarPipelineCalls = 8 * maxPipelineCalls
)

// A sizer decides how many calls share a pipeline. A server that is too slow for a
// full one would otherwise time out on the same deferred writes for ever.
//
// It goes by what the calls cost the server, and leaves out the round trip. That is the
// same for a pipeline of any size, so a distant server needs large pipelines most.
// The shard's lock guards it.
type sizer struct {
	maxCalls  int
	roundTrip time.Duration // of the last pipeline that was too small to cost anything
}

// observe takes the times of a pipeline that was answered: the wait for its first
// reply, and the time from that reply to its last.
func (z *sizer) observe(calls int, waiting, replying, timeout time.Duration) {
	if calls <= minPipelineCalls {
		z.roundTrip = waiting
	}
	// The server may have done all of the work before its first reply, so growth must
	// count that wait too. Shrinking must not: the round trip may just have risen.
	switch cost := waiting - z.roundTrip + replying; {
	case replying > timeout/2:
		z.shrink(calls)
	case calls >= z.maxCalls && cost < timeout/8:
		z.maxCalls = min(2*z.maxCalls, maxFarPipelineCalls)
	}
	if z.roundTrip < farRoundTrip {
		z.maxCalls = min(z.maxCalls, maxPipelineCalls)
	}
}

// shrink takes the size of a pipeline that was too slow.
func (z *sizer) shrink(calls int) {
	if calls > minPipelineCalls {
		z.maxCalls = max(min(z.maxCalls, calls/2), minPipelineCalls)
	}
}

// A SizeEstimate follows the size of one kind of reply, and errs high. Redis builds
// all the replies to a pipeline before it sends the first, and too many large ones
// would keep it silent for longer than the timeout.
//
// Until it has seen a reply it expects large ones, so the first pipelines are short.
type SizeEstimate struct {
	// The estimate is kept as its distance from unknownReplySize, so that the zero
	// value is ready for use.
	offset atomic.Int64
}

const (
	unknownReplySize = maxPipelineBytes / minPipelineCalls
	smallReplySize   = 1 << 10 // a full pipeline of these is no burden
)

func (e *SizeEstimate) get() int {
	if e == nil {
		return 0
	}
	return unknownReplySize + int(e.offset.Load())
}

// Note takes the size of a reply, or of a value that later replies will hold.
func (e *SizeEstimate) Note(bytes int) {
	if old := e.get(); old > smallReplySize || bytes > smallReplySize {
		e.offset.Store(int64(max(bytes, old-old/4) - unknownReplySize))
	}
}

func (e *SizeEstimate) noteTexts(texts []string) {
	if e == nil {
		return
	}
	bytes := 0
	for _, text := range texts {
		bytes += len(text)
	}
	e.Note(bytes)
}

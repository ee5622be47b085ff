package drill

import (
	"sync"
	"time"
)

// samples are kept one by one with their times, so that the director can lay
// those of all processes on one time line.
type samples struct {
	Requests []request
	Loads    []span
}

// A request runs from when it was due, so its latency includes any delay in sending it.
type request struct {
	span
	Stale bool   `json:",omitempty"`
	Error string `json:",omitempty"`
}

// A recorder collects a worker's samples between begin and end.
type recorder struct {
	mu      sync.Mutex
	on      bool
	start   time.Time
	samples samples
	loading sync.WaitGroup
}

func (r *recorder) begin(start time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.on, r.start = true, start
}

// end waits for the loads that have begun.
func (r *recorder) end() samples {
	r.mu.Lock()
	r.on = false
	r.mu.Unlock()
	r.loading.Wait()
	return r.samples
}

func (r *recorder) request(due time.Time, stale bool, err error) {
	sample := request{span: span{due.Sub(r.start), time.Since(r.start)}, Stale: stale && err == nil}
	if err != nil {
		sample.Error = err.Error()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.samples.Requests = append(r.samples.Requests, sample)
}

func (r *recorder) beginLoad() (ended func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.on {
		return func() {}
	}
	r.loading.Add(1)
	from := time.Since(r.start)
	return func() {
		defer r.loading.Done()
		to := time.Since(r.start)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.samples.Loads = append(r.samples.Loads, span{from, to})
	}
}

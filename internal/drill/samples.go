package drill

import (
	"sync"
	"time"
)

// samples are kept one by one with their times, so that the director can lay
// those of all processes on one time line.
type samples struct {
	Requests []request
	Loads    []load

	staleKeys map[string]bool // those that the audit found, which only the director knows
}

// A load is one call to the database. The filter's scan has no key.
type load struct {
	span
	Key string `json:",omitempty"`
}

// A request runs from when it was due, so its latency includes any delay in sending it.
type request struct {
	span
	Key      string
	Local    bool   `json:",omitempty"` // answered from the process's own memory
	Stale    bool   `json:",omitempty"`
	Outdated bool   `json:",omitempty"` // stale because the database has changed, and not by its TTL
	Hidden   bool   `json:",omitempty"` // told that a user who exists does not
	Error    string `json:",omitempty"`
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
	r.on, r.start, r.samples = true, start, samples{}
}

// end waits for the loads that have begun.
func (r *recorder) end() samples {
	r.mu.Lock()
	r.on = false
	r.mu.Unlock()
	r.loading.Wait()
	return r.samples
}

// request completes the sample of a request that has just ended.
func (r *recorder) request(due time.Time, sample request, err error) {
	ended := time.Now()
	if err != nil {
		sample.Stale, sample.Outdated, sample.Error = false, false, err.Error()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	sample.span = span{due.Sub(r.start), ended.Sub(r.start)}
	r.samples.Requests = append(r.samples.Requests, sample)
}

func (r *recorder) beginLoad(key string) (ended func()) {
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
		r.samples.Loads = append(r.samples.Loads, load{span{from, to}, key})
	}
}

package checker

import "time"

const sampleEvery = 10 * ms

// sampleBudget records a process's share and what it has shed, until its traffic stops.
func (r *run) sampleBudget(p *process) {
	for ; !p.stopping.Load(); time.Sleep(sampleEvery) {
		start := r.now()
		origin, store := p.origin.Stats(), p.store.Stats()
		s := sample{span{start, r.now()}, origin.Limit, origin.ShedWaited, store.Outages}
		r.mu.Lock()
		r.history.samples[p.id] = append(r.history.samples[p.id], s)
		r.mu.Unlock()
	}
}

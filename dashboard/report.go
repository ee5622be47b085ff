package dashboard

// A report is the JSON. assets/report.d.ts and docs/dashboard.md describe it too.
type report struct {
	Title    string         `json:"title"`
	Started  instant        `json:"started"`
	Now      instant        `json:"now"`
	HideKeys bool           `json:"hide_keys"`
	Store    *storeReport   `json:"store"`
	Origins  []originReport `json:"origins"`
	Pools    []poolReport   `json:"pools"`
	Caches   []cacheReport  `json:"caches"`
	Events   []event        `json:"events"`
}

// report reads the present state, with the samples that end after since.
func (d *Dashboard) report(since instant) report {
	r := report{
		Title: d.title, Started: d.instantOf(d.started), HideKeys: d.hideKeys,
		Origins: []originReport{}, Pools: []poolReport{}, Caches: []cacheReport{},
	}

	// All histories are read at once. The page asks next for what follows the latest
	// sample that it has, and would miss one that only some of them had.
	d.mu.Lock()
	r.Now = d.now()
	r.Events = append([]event{}, d.events...)
	if d.store != nil {
		r.Store = d.store.report(since)
	}
	for _, w := range d.origins {
		r.Origins = append(r.Origins, w.report(since))
	}
	for _, w := range d.pools {
		r.Pools = append(r.Pools, w.report(since))
	}
	caches := d.caches // only ever appended to
	histories := make([][]cacheSample, len(caches))
	for i, w := range caches {
		histories[i] = w.history.since(since)
	}
	d.mu.Unlock()

	for i, w := range caches {
		r.Caches = append(r.Caches, d.reportCache(w, histories[i]))
	}
	return r
}

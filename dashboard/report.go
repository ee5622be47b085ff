package dashboard

import "slices"

// A report is the JSON. assets/report.d.ts describes it too.
type report struct {
	Title    string  `json:"title"`
	Note     string  `json:"note"`
	Started  instant `json:"started"`
	Now      instant `json:"now"`
	HideKeys bool    `json:"hide_keys"`
	// View is the one that this is of, among Views.
	View  view   `json:"view"`
	Views []view `json:"views"`

	Store     *storeReport     `json:"store"`
	Origins   []originReport   `json:"origins"`
	Pools     []poolReport     `json:"pools"`
	Caches    []cacheReport    `json:"caches"`
	Events    []event          `json:"events"`
	Followers []followerReport `json:"followers"`

	// Only the fleet's view has these.
	Fleet     *fleetReport    `json:"fleet,omitzero"`
	Processes []processReport `json:"processes,omitzero"`
}

// report reads the present state of a board, with the samples that end after since.
// more is called under the board's lock.
func (d *Dashboard) report(b *board, since instant, more func(*report)) report {
	r := report{
		Title: d.cfg.Title, Note: d.cfg.Note, Started: d.instantOf(d.started), HideKeys: d.cfg.HideKeys, Views: d.views,
		Origins: []originReport{}, Pools: []poolReport{}, Caches: []cacheReport{}, Followers: []followerReport{},
	}

	// All histories are read at once. The page asks next for what follows the latest
	// sample that it has, and would miss one that only some of them had.
	b.mu.Lock()
	r.Now = d.now()
	r.Events = append([]event{}, b.events...)
	if b.store != nil {
		r.Store = b.store.report(since)
	}
	for _, w := range b.origins {
		r.Origins = append(r.Origins, w.report(since))
	}
	for _, w := range b.pools {
		r.Pools = append(r.Pools, w.report(since, b.originOfPool(w)))
	}
	for _, w := range b.followers {
		f := w.report()
		if d.cfg.HideKeys && f.Problem != "" && f.Problem != nobodyFollows {
			f.Problem = "the follower's log has the cause"
		}
		r.Followers = append(r.Followers, f)
	}
	caches := slices.Clone(b.caches)
	for _, w := range caches {
		r.Caches = append(r.Caches, cacheReport{Name: w.name, Origin: b.originOfCache(w), History: w.history.since(since)})
	}
	more(&r)
	b.mu.Unlock()

	for i, w := range caches {
		w.report(&r.Caches[i], r.Now, d.cfg.HideKeys)
	}
	return r
}

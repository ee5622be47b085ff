package dashboard

import (
	"github.com/levee/levee"
	"github.com/levee/levee/internal/status"
)

const (
	// linkGrace is how long a new Store may take to link before that is an event.
	linkGrace instant = 3000
	// rejectionLasts bridges the time between two misses, as only a miss finds out that Redis is full.
	rejectionLasts instant = 15_000
)

type storeReport struct {
	Linked        bool          `json:"linked"`
	Shards        int           `json:"shards"`
	ShardsDown    int           `json:"shards_down"`
	PendingWrites int           `json:"pending_writes"`
	Outages       uint64        `json:"outages"`
	Relinks       uint64        `json:"relinks"`
	History       []storeSample `json:"history"`
}

type storeSample struct {
	span
	PendingWrites int `json:"pending_writes"` // the most seen
}

type storeWatch struct {
	store       *levee.Store
	last        levee.StoreStats
	linkDue     instant
	peakPending int
	// Until these times, Redis counts as full, and as rejecting calls for another reason.
	fullUntil, rejectsUntil instant
	history                 history[storeSample]
}

func watchStore(store *levee.Store, now instant) *storeWatch {
	return &storeWatch{store: store, last: store.Stats(), linkDue: now + linkGrace, history: history[storeSample]{upTo: now}}
}

func (w *storeWatch) poll(now instant, events *eventLog) {
	s := w.store.Stats()
	if w.last.Linked {
		w.linkDue = 0
	}
	// The counters tell of a break that began and ended between two polls.
	events.note(now, event{Kind: redisDown}, s.ShardsDown > 0 || s.Outages > w.last.Outages)
	events.note(now, event{Kind: linkLost}, !s.Linked && now >= w.linkDue || s.Relinks > w.last.Relinks)
	w.peakPending = max(w.peakPending, s.PendingWrites)
	w.last = s
}

// sample takes the growth of all the caches' counters, which show what Redis refuses them.
func (w *storeWatch) sample(now instant, caches status.Counts, events *eventLog) {
	if caches.At(status.RedisFullErrors) > 0 {
		w.fullUntil = now + rejectionLasts
	}
	if caches.At(status.RedisOtherErrors) > 0 {
		w.rejectsUntil = now + rejectionLasts
	}
	events.note(now, event{Kind: redisFull}, now < w.fullUntil)
	events.note(now, event{Kind: redisRejects}, now < w.rejectsUntil)
	if span, ok := w.history.until(now); ok {
		w.history.add(storeSample{span, w.peakPending})
		w.peakPending = 0
	}
}

func (w *storeWatch) report(since instant) *storeReport {
	s := w.store.Stats()
	return &storeReport{
		Linked: s.Linked, Shards: s.Shards, ShardsDown: s.ShardsDown, PendingWrites: s.PendingWrites,
		Outages: s.Outages, Relinks: s.Relinks, History: w.history.since(since),
	}
}

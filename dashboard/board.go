package dashboard

import (
	"fmt"
	"slices"
	"sync"

	"github.com/levee/levee/internal/status"
)

// A board is the things that one view shows, with their histories: those of this process, or
// their sums over the fleet.
type board struct {
	// No code of the user's, such as MarshalText or Error, runs under this lock.
	mu        sync.Mutex
	store     *storeWatch // nil without a Store
	caches    []*cacheWatch
	origins   []*originWatch
	pools     []*poolWatch
	followers []*followerWatch
	events    eventLog
}

// An identity tells apart the things that are watched.
type identity struct {
	name    string
	subject any // only ever compared
}

func (id *identity) id() *identity { return id }

// enlist adds w unless its subject is there already. Names are made unique, because
// the page and its events refer to things by name.
func enlist[W interface{ id() *identity }](list []W, w W) []W {
	id := w.id()
	if slices.ContainsFunc(list, func(old W) bool { return old.id().subject == id.subject }) {
		return list
	}
	given := id.name
	for n := 2; slices.ContainsFunc(list, func(old W) bool { return old.id().name == id.name }); n++ {
		id.name = fmt.Sprintf("%s (%d)", given, n)
	}
	return append(list, w)
}

// The methods that follow are called under the lock.

func (b *board) poll(now instant) {
	if b.store != nil {
		b.store.poll(now, &b.events)
	}
	for _, w := range b.origins {
		w.poll(now, &b.events)
	}
	for _, w := range b.pools {
		w.poll()
	}
}

func (b *board) sample(now instant) {
	var all status.Counts
	for _, w := range b.caches {
		all = all.Plus(w.sample(now))
	}
	if b.store != nil {
		b.store.sample(now, all, &b.events)
	}
	for _, w := range b.origins {
		w.sample(now)
	}
	for _, w := range b.pools {
		w.sample(now)
	}
	for _, w := range b.followers {
		w.sample(now, &b.events)
	}
}

func (b *board) originOfCache(w *cacheWatch) (name string) {
	for _, o := range b.origins {
		if o.subject == w.origin {
			return o.name
		}
	}
	return ""
}

// originOfPool returns the origin that limits a pool, or else the one of its name, or else the only one.
func (b *board) originOfPool(w *poolWatch) (name string) {
	for _, o := range b.origins {
		if o.limits(w.db) {
			return o.name
		}
		if o.name == w.name || len(b.origins) == 1 {
			name = o.name
		}
	}
	return name
}

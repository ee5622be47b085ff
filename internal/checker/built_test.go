package checker

import (
	"context"
	"errors"
	"time"

	"github.com/levee/levee"
)

// readInput is the read from which a loader builds its value. Get has a path of its own past
// the local tier, so some keys use that, though it does not say whether its value is stale.
func (r *run) readInput(ctx context.Context, p *process, at cell) *read {
	return r.readInLoader(ctx, p, at, 200*ms, !at.cache.fallback && at.key%4 >= 2)
}

// fallBack answers only loaders, so that the workers still see each error of the cache.
func fallBack(ctx context.Context, _ int, err error) (value, error) {
	if c, _ := ctx.Value(callKey{}).(*call); c == nil || !c.nested {
		return value{}, err
	}
	return value{}, nil
}

// versionIn returns the version that a loader's read got. A not-found names none, so it is
// given the latest that it could be.
func (d *database) versionIn(input *read) int {
	if !errors.Is(input.err, levee.ErrNotFound) {
		return input.value.Version
	}
	versions := d.versions[input.cell]
	n := len(versions) - 1
	for n > 0 && versions[n].exists {
		n--
	}
	return n
}

// writeOuter follows the write of an inner cache with that of the cache built on it.
func (r *run) writeOuter(p *process, w *write, keys []int) {
	ctx, c, done := r.begin(p, time.Second, false)
	defer done()
	if w.call = *c; w.inner.method == "InvalidateAll" {
		w.err = p.caches[w.cache].InvalidateAll(ctx)
		r.endWrite(ctx, w, "InvalidateAll")
		return
	}
	w.err = p.caches[w.cache].Invalidate(ctx, keys...)
	r.endWrite(ctx, w, "Invalidate")
}

// buildOnStale makes sure of a value built on a stale copy, and of one built on a Fallback.
// Each is read again at once, when a copy that was kept would answer.
func (r *run) buildOnStale() {
	p, outer := r.fleet[0], cell{digests, 0}
	inner := cell{digests.builtOn, outer.key}
	build := func(from func(*read) bool) (built bool) {
		r.setMood(mood{failing: true})
		defer r.setMood(mood{})
		start := r.now()
		answered := r.answered(p, outer, time.Second)
		r.answered(p, outer, time.Second)
		r.db.locked(func() {
			for _, l := range r.db.loads {
				built = built || l.input != nil && l.caller != nil && l.caller.start > start && from(l.input)
			}
		})
		return answered && built
	}
	r.await("a value to be built on a stale copy", func() bool {
		r.invalidate(p, inner.cache, inner.key)
		r.answered(p, inner, time.Second)
		time.Sleep(inner.cache.ttl)
		return build(func(input *read) bool { return input.stale })
	})
	r.await("a value to be built on a Fallback", func() bool {
		r.invalidate(p, inner.cache, inner.key)
		return build((*read).fellBack)
	})
}

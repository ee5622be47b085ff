package checker

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// shelves is such that about three rows, of any caches, share each.
const shelves = 32

// tagged reports whether the row has tags. Only odd keys do, so that each cache is also checked
// without. The last fifth is left out, as the faults use those keys to test other protections.
func (c cell) tagged() bool {
	s := c.cache.table()
	return s.tags && c.key%2 == 1 && c.key < s.keys*4/5
}

// tags returns those of one version of the row: its own, and then that of its shelf. Both
// change with the version, so nothing but the loaded value can tell them.
func (c cell) tags(version int, exists bool) []string {
	if !c.tagged() {
		return nil
	}
	row := cell{c.cache.table(), c.key}
	if !exists {
		return []string{fmt.Sprint("no ", row), fmt.Sprint("shelf ", c.key/2%shelves)}
	}
	return []string{fmt.Sprint(row, " at ", version), fmt.Sprint("shelf ", (c.key/2+version/2)%shelves)}
}

// commitTagged picks one of the present tags of a row for w, and gives each row that has it a new version.
func (d *database) commitTagged(w *write, at cell, wholeShelf bool) (changed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	present := func(c cell) []string {
		n := len(d.versions[c]) - 1
		return c.tags(n, d.versions[c][n].exists)
	}
	if w.tag = present(at)[0]; wholeShelf {
		w.tag = present(at)[1]
	}
	for _, s := range setups {
		for key := 0; s.tags && key < s.keys; key++ {
			if c := (cell{s, key}); !d.setting[c] && slices.Contains(present(c), w.tag) {
				d.addVersion(c, w, w)
				changed = true
			}
		}
	}
	return changed
}

// writeTag changes a row, or all on its shelf, and tells levee nothing but the tag.
func (r *run) writeTag(ctx context.Context, p *process, c *call, at cell, wholeShelf bool) {
	w := &write{call: *c, cache: at.cache}
	if !r.db.commitTagged(w, at, wholeShelf) {
		r.calls.Add(-1)
		return
	}
	w.start = r.now()
	w.err = p.store.InvalidateTags(ctx, w.tag)
	r.endWrite(ctx, w, "InvalidateTags")
}

// invalidateTag is invalidate by the row's own tag.
func (r *run) invalidateTag(p *process, at cell) {
	ctx, c, done := r.begin(p, time.Second, false)
	defer done()
	r.writeTag(ctx, p, c, at, false)
}

// tagRunningLoad makes sure of a caller who comes after a tag was invalidated, and finds
// a load that began before. Nothing can tell yet that this load will have the tag.
func (r *run) tagRunningLoad() {
	p, at := r.fleet[0], cell{batched, 1}
	r.setMood(mood{healthy: true, stall: 100 * ms})
	defer r.setMood(mood{})
	r.answered(p, at, 30*ms)
	r.invalidateTag(p, at)
	r.answered(p, at, time.Second)
}

// reaches reports whether w invalidates a copy of version n of the cell. A tag of a later
// version need not, though the write that replaced n always does.
func (h *history) reaches(w *write, at cell, n int) bool {
	return w.tag == "" || slices.Contains(at.tags(n, h.versions[cell{at.cache.table(), at.key}][n].exists), w.tag)
}

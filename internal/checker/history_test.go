package checker

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/local"
)

// An instant is the time since the run began, on the one monotonic clock that
// every process of the fleet shares.
type instant = time.Duration

const never instant = 1 << 62

// A span encloses its event: start is read before it, and end after.
type span struct{ start, end instant }

func (s span) overlaps(o span) bool { return s.start <= o.end && o.start <= s.end }
func (s span) within(o span) bool   { return o.start < s.start && s.end < o.end }
func (s span) String() string       { return fmt.Sprintf("%.4f-%.4fs", s.start.Seconds(), s.end.Seconds()) }

// A cell is one key of one cache.
type cell struct {
	cache *setup
	key   int
}

func (c cell) String() string { return fmt.Sprintf("%s/%d", c.cache.name, c.key) }

// A value names its own source, so a read of it can be traced with no guessing.
type value struct {
	Cache        string
	Key, Version int
	Load         int // 0 for the value of a Set
}

// A call is one use of a Cache.
type call struct {
	span
	process  int
	method   string
	options  levee.ReadOptions
	nested   bool    // a loader made it, with the context that it was given
	deadline instant // when its context was to end
	ctxErr   error   // the context's, once the call had returned
}

// A read is what a call returned for one key.
type read struct {
	*call
	cell
	value  value
	err    error
	source levee.Source // 0 for Get and GetMany, which tell neither this nor stale
	stale  bool
}

// mayBeStale is false only for an answer that levee vouched for as fresh.
// Get and GetMany do not say, so they are allowed whatever a stale copy is.
func (r *read) mayBeStale() bool { return r.stale || r.source == 0 }

func (r *read) fellBack() bool { return r.source == levee.FromFallback }

func (r *read) String() string {
	result := fmt.Sprintf("version %d of load %d", r.value.Version, r.value.Load)
	if r.err != nil {
		result = fmt.Sprintf("%q", r.err)
	}
	if r.source != 0 {
		result += fmt.Sprintf(", from %v, stale=%v", r.source, r.stale)
	}
	if r.options != (levee.ReadOptions{}) {
		result += fmt.Sprintf(", with %+v", r.options)
	}
	return fmt.Sprintf("%v process %d: %s of %v returns %s", r.span, r.process, r.method, r.cell, result)
}

// A write tells levee of versions that were committed before it began.
type write struct {
	call
	cache *setup
	tag   string // if that is all that it names
	inner *write // that came just before it, if its cache is built on another
	err   error
}

func (w *write) String() string {
	return fmt.Sprintf("%v process %d: %s of %s returns %v", w.span, w.process, w.method, cmp.Or(w.tag, w.cache.name), w.err)
}

// A version is one state of a row. The first has no write.
type version struct {
	committed instant
	exists    bool
	write     *write
}

// A load is one call of a loader. Its span is the time for which it used the database.
type load struct {
	span
	id, process int
	caller      *call   // that started it, if any
	entered     instant // when its loader was called; a nested read comes between this and start
	asked       instant // its flight, and so its lease, began after this; 0 if no call started it
	deadline    instant // the origin's Timeout
	relinks     uint64  // of its process, once it had begun
	cache       *setup
	saw         map[int]int         // the version of each key
	input       *read               // that it was built on, in place of a row
	audits      *local.Entry[value] // that it is to be compared with, if it is an audit's
	failed      bool
	stubborn    bool  // it ignores its context
	withdrawn   bool  // its context was cancelled because its permit had ended
	nilError    bool  // it failed with a nil pointer, which cannot name it
	failedKeys  []int // that it names in a BatchError, beside the rows of the others
}

func (l *load) failedFor(key int) bool { return l.failed || slices.Contains(l.failedKeys, key) }

// inTime is the part of the load for which levee still waited for it.
func (l *load) inTime() span { return span{l.start, min(l.end, l.deadline)} }

func (l *load) String() string {
	text := fmt.Sprintf("%v process %d: load %d of %s sees key:version %v, failed=%v%v", l.span, l.process, l.id, l.cache.name, l.saw, l.failed, l.failedKeys)
	if e := l.audits; e != nil {
		text += fmt.Sprintf(", to audit version %d of load %d, absent=%v", e.Value.Version, e.Value.Load, e.Absent)
	}
	return text
}

// A barrier is proof that every write which returned before its start was in
// Redis by its end, and that each process had by then heard of it or relinked.
type barrier struct {
	span
	relinks map[int]uint64 // of each living process, unchanged throughout
	quiet   bool           // since the barrier before, Redis and the links gave no trouble
}

// A fault's span lies inside the time for which it was in force, except that of a
// restart, an eviction or a replacement, which encloses it.
type fault struct {
	span
	kind    faultKind
	process int // 0 unless it is of one link
}

func (f fault) String() string {
	if f.process == 0 {
		return fmt.Sprintf("%v fault: %s", f.span, f.kind)
	}
	return fmt.Sprintf("%v fault: %s, process %d", f.span, f.kind, f.process)
}

// An alarm is a mismatch that an audit has logged. The audit then invalidates the key.
type alarm struct {
	cell
	at      instant
	process int
}

// A gauge is one reading of something that promise 9 bounds.
type gauge struct {
	at           instant
	process      int
	name         string
	value, limit int
}

// A lateUse is a call of a context's method after the call that was given it had returned.
type lateUse struct {
	at     instant
	call   *call
	method string
}

// A sample is one reading of a process's budget.
type sample struct {
	span
	share   int
	shed    uint64 // loads so far that waited MaxWait for a permit
	outages uint64
}

// A history is all that a run did. Loads, barriers and stalls are in order of start.
type history struct {
	shape    shape
	calls    int
	reads    []read
	writes   []*write
	versions map[cell][]version
	loads    []*load // a load's id is its index plus one
	barriers []barrier
	faults   []fault
	alarms   []alarm
	gauges   []gauge
	lateUses []lateUse
	samples  map[int][]sample // of each process, in order
	stalls   []span           // when the machine did not run the test
	born     map[int]instant  // each process
	pinned   map[int]bool     // the processes that pin
}

// barrierAfter is the index of the first barrier to start after t, or their number.
func (h *history) barrierAfter(t instant) int {
	return sort.Search(len(h.barriers), func(i int) bool { return h.barriers[i].start > t })
}

// barrierBefore is the index of the last barrier to end before t, or -1.
func (h *history) barrierBefore(t instant) int {
	return sort.Search(len(h.barriers), func(i int) bool { return h.barriers[i].end >= t }) - 1
}

// settled is when whatever happened before t is known to have reached everyone.
func (h *history) settled(t instant) instant {
	if i := h.barrierAfter(t); i < len(h.barriers) {
		return h.barriers[i].end
	}
	return never
}

// stalled is how much of s the machine may have withheld from the test.
func (h *history) stalled(s span) (total time.Duration) {
	first := sort.Search(len(h.stalls), func(i int) bool { return h.stalls[i].end >= s.start })
	for _, stall := range h.stalls[first:] {
		if stall.start > s.end {
			break
		}
		total += stall.end - stall.start
	}
	return total
}

// during reports whether a fault of one of the kinds passes the test.
func (h *history) during(test func(fault) bool, kinds ...faultKind) bool {
	for _, f := range h.faults {
		for _, kind := range kinds {
			if f.kind == kind && test(f) {
				return true
			}
		}
	}
	return false
}

// birth is the latest time at which r's value can have been born.
func (h *history) birth(r *read) event {
	if r.value.Load != 0 {
		return h.loads[r.value.Load-1].event()
	}
	w := h.versions[r.cell][r.value.Version].write
	return event{w.end, w.String()}
}

// cutOff reports whether no reply from Redis could reach the call.
func (h *history) cutOff(c *call) bool {
	return h.during(func(f fault) bool { return f.process == c.process && c.within(f.span) }, cutLink, frozenLink, lostReplies)
}

func (h *history) isPinned(r *read) bool { return h.pinned[r.process] && r.key < r.cache.pins }

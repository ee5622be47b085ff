package checker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/levee/levee"
)

// grace is how late a call may return, beyond the stalls of the machine. It is
// less than the slowest loads, so a call that waits one out is caught.
const grace = time.Second

// judgeCalls applies promises 6 and 8.
// No read may return an error of Redis, a write that is cut off must return ErrDeferred,
// and each call must end by its deadline.
func (v *verdict) judgeCalls() {
	for i := range v.reads {
		r := &v.reads[i]
		v.judgeEnd(r.call, r.event)
		v.judgeError(r)
		v.countIf(cutOffRead, r.source == levee.FromOrigin && v.cutOff(r.call))
	}
	for _, w := range v.writes {
		v.judgeEnd(&w.call, w.event)
		cutOff := v.cutOff(&w.call)
		v.countIf(saysDeferred, cutOff)
		if (cutOff || w.err != nil) && !errors.Is(w.err, levee.ErrDeferred) {
			v.violate(saysDeferred, "a write that Redis has not acknowledged must return ErrDeferred", w.event())
		}
	}
}

func (v *verdict) judgeEnd(c *call, describe func() event) {
	limit := c.deadline
	if c.method == "Set" || strings.HasPrefix(c.method, "Invalidate") {
		limit += 2 * lateLanding // with its context done it still goes ahead, and a Set makes two calls
	}
	v.checks[endsOnTime]++
	v.countIf(contextExpired, c.ctxErr != nil)
	if c.end > limit+grace && c.end > limit+grace+v.stalled(c.span) {
		v.violate(endsOnTime, fmt.Sprintf("the call returned %v after its context ended", c.end-c.deadline), describe())
	}
}

// judgeError wants a reason for each error: the budget, the call's own context, or a load of its own key.
func (v *verdict) judgeError(r *read) {
	v.checks[noRedisError]++
	if r.err == nil || errors.Is(r.err, levee.ErrNotFound) || errors.Is(r.err, levee.ErrOverloaded) || r.refusedAsStale() {
		return
	}
	text := r.err.Error()
	var cause func(*load) bool
	switch _, id, named := strings.Cut(text, failureText); {
	case r.ctxErr != nil && errors.Is(r.err, r.ctxErr):
		return
	case named:
		var n int
		_, _ = fmt.Sscanf(id, "%d", &n) // no load has the id 0
		cause = func(l *load) bool { return l.id == n && l.process == r.process }
		if i := slices.IndexFunc(v.loadsOf[r.cell], cause); i >= 0 {
			v.judgeFailedKey(r, v.loadsOf[r.cell][i])
		}
	case strings.Contains(text, "the load timed out"):
		cause = func(l *load) bool { return l.process == r.process && l.deadline < r.end }
	case strings.Contains(text, "failed twice in other processes"):
		cause = func(l *load) bool { return l.start < r.end && (l.failedFor(r.key) || l.deadline < l.end) }
	case errors.Is(r.err, context.Canceled):
		v.violate(ownFailure, "the call's own context was not cancelled", r.event())
		return
	case r.cache.nilErrors:
		// The text of this error is levee's to choose, so only its time ties it to a load.
		v.checks[nilPointer]++
		if !slices.ContainsFunc(v.loadsOf[r.cell], func(l *load) bool {
			return l.nilError && l.process == r.process && l.end < r.end && r.start < l.end+lateLanding+v.stalled(span{l.end, r.end})
		}) {
			v.violate(nilPointer, "the error is of no known kind, and no load has just returned a nil pointer", r.event())
		}
		return
	default:
		v.violate(noRedisError, "the error is not the loader's, the budget's or the context's", r.event())
		return
	}
	if v.checks[ownFailure]++; !slices.ContainsFunc(v.loadsOf[r.cell], cause) {
		v.violate(ownFailure, "no load of this key has failed in that way", r.event())
	}
}

// judgeFailedKey wants r, which got the error of l, to be of a key that l failed.
func (v *verdict) judgeFailedKey(r *read, l *load) {
	if len(l.failedKeys) == 0 {
		return
	}
	if v.checks[onlyNamedKeys]++; !l.failedFor(r.key) {
		v.violate(onlyNamedKeys, "the load's BatchError does not name this key", l.event(), r.event())
	}
}

// judgeContexts wants a caller's context left alone once its call has returned.
func (v *verdict) judgeContexts() {
	for _, l := range v.loads {
		v.countIf(contextLeftAlone, l.caller != nil && l.caller.end < l.entered)
	}
	for _, use := range v.lateUses {
		c := use.call
		v.violate(contextLeftAlone, "the context may by then be another request's",
			event{c.start, fmt.Sprintf("%v process %d: %s", c.span, c.process, c.method)},
			event{use.at, fmt.Sprintf("%.4fs its context's %s is called", use.at.Seconds(), use.method)})
	}
}

// judgeGauges applies promise 9 to the queue, flights and goroutines. windDown checks the local tiers.
func (v *verdict) judgeGauges() {
	for _, g := range v.gauges {
		if v.checks[boundedSize]++; g.value > g.limit {
			v.violate(boundedSize, fmt.Sprintf("the limit is %d", g.limit),
				event{g.at, fmt.Sprintf("%.4fs process %d: %d %s", g.at.Seconds(), g.process, g.value, g.name)})
		}
	}
}

package checker

import (
	"fmt"
	"strings"
)

// skipsLocal reports whether r must see each write that Redis has. The option does not pass
// on to a loader's reads, so it promises nothing of a value that is built on another.
func (r *read) skipsLocal() bool { return r.options.SkipLocal && r.cache.builtOn == nil }

// judgeOptions applies NoStale and MaxAge to an answer. SkipLocal is a matter for binding.
func (v *verdict) judgeOptions(r *read) {
	if v.countIf(neverStale, r.options.NoStale); r.options.NoStale && r.stale {
		v.violate(neverStale, "the read asked for no stale answer", r.event())
	}
	if r.options.MaxAge == 0 || r.err != nil {
		return
	}
	v.checks[maxAge]++
	if born := v.birth(r); r.start-born.at > r.options.MaxAge+clockSlack {
		v.violate(maxAge, fmt.Sprintf("the value is %v old", r.start-born.at), born, r.event())
	}
}

// refusedAsStale reports whether r has the error that NoStale gives in place of a stale answer.
func (r *read) refusedAsStale() bool {
	text := r.err.Error()
	return r.options.NoStale && (strings.Contains(text, "expired while it was being read") ||
		r.cache.readsAnother() && strings.Contains(text, "a stale copy or a Fallback"))
}

package checker

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

// A rule is one thing that a history must obey. Its text begins with its promise.
type rule string

const (
	oneLoad          rule = "1 one load in the fleet"
	oneLoadHere      rule = "1 one load in a process"
	twoLoads         rule = "1 two loads at most"
	oneAudit         rule = "1 one load of an audit"
	budget           rule = "2 budget"
	nobodyStarves    rule = "2 no process starves"
	shedOnlyIfFull   rule = "2 no shedding with room to spare"
	staleFill        rule = "3 no stale fill"
	lagEnds          rule = "3 replica lag ends"
	currentInput     rule = "3 no fill on an outdated copy"
	realValue        rule = "3 real value"
	ownWrite         rule = "4 own write"
	heardWrite       rule = "4 heard write"
	missedWrite      rule = "4 missed write"
	skippedLocal     rule = "4 SkipLocal sees what Redis has"
	noFalseAlarm     rule = "4 no false alarm of an audit"
	boundedAge       rule = "5 bounded age"
	staleInput       rule = "5 built on stale is stale"
	neverStale       rule = "5 NoStale"
	maxAge           rule = "5 MaxAge"
	ownTTL           rule = "5 the reader's own TTLFunc"
	noRedisError     rule = "6 no Redis error"
	saysDeferred     rule = "6 write says deferred"
	noFalseMiss      rule = "7 no false not-found"
	endsOnTime       rule = "8 ends on time"
	ownFailure       rule = "8 own failure"
	contextLeftAlone rule = "8 context left alone after the call"
	onlyNamedKeys    rule = "8 only the named keys of a batch fail"
	nilPointer       rule = "8 a nil pointer fails its own load"
	boundedSize      rule = "9 bounded size"
)

// These are counted like rules. They are the hard cases, without which a rule
// could be applied many times and prove little.
const (
	renewedLease   rule = "1 ... of a load that outlasts LeaseTTL"
	fullBudget     rule = "2 ... with every permit taken"
	nestedLoad     rule = "2 ... of a load that a loader asked for"
	borrowedPermit rule = "2 ... beyond an even share"
	withdrawnLoad  rule = "2 ... of a load whose permit ended"
	racedTag       rule = "3 ... against a tag"
	unheardInput   rule = "3 ... of a write that it need not have heard"
	tagWrite       rule = "4 ... of a tag"
	inheritedTag   rule = "4 ... of a tag that was inherited"
	notFoundTag    rule = "4 ... of a not-found's tag"
	deferredTag    rule = "4 ... of a tag that was deferred"
	outerWrite     rule = "4 ... of an inner cache and then the outer"
	unheardSkip    rule = "4 ... with SkipLocal before a barrier"
	deferredWrite  rule = "4 ... that was deferred"
	droppedWrite   rule = "4 ... whose message was dropped"
	caughtUpWrite  rule = "4 ... that was made while the reader was cut off"
	undoneWrite    rule = "4 ... that a snapshot may have undone"
	auditDiffered  rule = "4 ... that an audit had yet to hear of"
	staleAge       rule = "5 ... of a stale copy"
	fallbackInput  rule = "5 ... of a value built on a Fallback"
	cutOffRead     rule = "6 ... from the origin while cut off"
	soundRowCached rule = "8 ... and its other rows are cached"
	contextExpired rule = "8 ... after its context ended"
)

// least is how many checks of each kind a run must make.
var least = map[rule]int{
	oneLoad: 20, renewedLease: 1, oneLoadHere: 20, twoLoads: 500, budget: 500, fullBudget: 1, nestedLoad: 10, shedOnlyIfFull: 1,
	staleFill: 10, lagEnds: 10, realValue: 5000,
	ownWrite: 500, heardWrite: 500, missedWrite: 50, deferredWrite: 20, droppedWrite: 1, caughtUpWrite: 1, undoneWrite: 1,
	boundedAge: 2000, staleAge: 20, ownTTL: 10, noRedisError: 5000, cutOffRead: 1, saysDeferred: 1,
	noFalseMiss: 200, endsOnTime: 5000, contextExpired: 20, ownFailure: 20,
	nilPointer: 1, onlyNamedKeys: 1, soundRowCached: 1, contextLeftAlone: 5, boundedSize: 100,
	tagWrite: 100, racedTag: 1, inheritedTag: 20, notFoundTag: 1, deferredTag: 1,
	currentInput: 20, unheardInput: 1, outerWrite: 50, staleInput: 2, fallbackInput: 1,
	skippedLocal: 20, unheardSkip: 1, neverStale: 20, maxAge: 20,
	oneAudit: 50, noFalseAlarm: 50, auditDiffered: 1,
}

// A verdict is what the rules made of a history.
type verdict struct {
	*history
	// These are in order of start. An audit's load has no flight or lease and answers no read,
	// so it is kept apart, where it can neither break a rule about those nor excuse a read.
	loadsOf, auditsOf map[cell][]*load

	checks map[rule]int
	broken map[rule]int
	shown  map[rule][]string
}

func judge(h *history) *verdict {
	v := &verdict{
		history: h, loadsOf: map[cell][]*load{}, auditsOf: map[cell][]*load{},
		checks: map[rule]int{}, broken: map[rule]int{}, shown: map[rule][]string{},
	}
	for _, l := range h.loads {
		index := v.loadsOf
		if l.audits != nil {
			index = v.auditsOf
		}
		for key := range l.saw {
			index[cell{l.cache, key}] = append(index[cell{l.cache, key}], l)
		}
	}
	v.judgeLoads()
	v.judgeBudget()
	v.judgeStarvation()
	v.judgeShedding()
	v.judgeAnswers()
	v.judgeAudits()
	v.judgeCalls()
	v.judgeContexts()
	v.judgeGauges()
	return v
}

func (v *verdict) countIf(r rule, applies bool) {
	if applies {
		v.checks[r]++
	}
}

// An event is a line of a report.
type event struct {
	at   instant
	text string
}

// shownEach keeps one defect, which many reads may meet, from burying the others.
const shownEach = 3

// violate reports a broken rule with the events that show it, and the faults around them.
func (v *verdict) violate(r rule, why string, events ...event) {
	if v.broken[r]++; v.broken[r] > shownEach {
		return
	}
	byTime := func(a, b event) int { return cmp.Compare(a.at, b.at) }
	around := span{slices.MinFunc(events, byTime).at - time.Second, slices.MaxFunc(events, byTime).at}
	for _, f := range v.faults {
		if f.overlaps(around) {
			events = append(events, event{f.start, f.String()})
		}
	}
	slices.SortStableFunc(events, byTime)
	report := fmt.Sprintf("broken rule [%s]: %s", r, why)
	for _, e := range events {
		report += "\n  " + e.text
	}
	v.shown[r] = append(v.shown[r], report)
}

func (r *read) event() event  { return event{r.start, r.String()} }
func (w *write) event() event { return event{w.start, w.String()} }
func (l *load) event() event  { return event{l.start, l.String()} }

func (v *verdict) reports() (all []string) {
	for _, r := range slices.Sorted(maps.Keys(v.shown)) {
		all = append(all, v.shown[r]...)
	}
	return all
}

// gaps lists what the run has too little of for its passing to mean anything.
func (v *verdict) gaps(d deck, calls, faults int) []string {
	return slices.Concat(gap("operations", v.calls, calls), gap("faults", len(v.faults), faults),
		v.missingFaults(d.kinds), v.tooFewChecks(d.least))
}

func gap(what string, have, want int) []string {
	if have >= want {
		return nil
	}
	return []string{fmt.Sprintf("%s: %d, want %d", what, have, want)}
}

func (v *verdict) missingFaults(kinds []faultKind) (gaps []string) {
	have := v.faultsByKind()
	for _, kind := range kinds {
		gaps = append(gaps, gap(string(kind), have[kind], 1)...)
	}
	return gaps
}

func (v *verdict) tooFewChecks(least map[rule]int) (gaps []string) {
	for _, r := range slices.Sorted(maps.Keys(least)) {
		gaps = append(gaps, gap(string(r), v.checks[r], least[r])...)
	}
	return gaps
}

// show fails the test for each broken rule and each gap.
func (v *verdict) show(t *testing.T, gaps []string) {
	t.Log(v.summary())
	for _, report := range v.reports() {
		t.Error(report)
	}
	for _, gap := range gaps {
		t.Error("checked too little: ", gap)
	}
}

func (v *verdict) faultsByKind() map[faultKind]int {
	kinds := map[faultKind]int{}
	for _, f := range v.faults {
		kinds[f.kind]++
	}
	return kinds
}

func (v *verdict) summary() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d operations (%d keys read, %d writes), %d loads, %d barriers, %v stalled\n%d faults: %v\n",
		v.calls, len(v.reads), len(v.writes), len(v.loads), len(v.barriers), v.stalled(span{0, never}).Round(ms),
		len(v.faults), v.faultsByKind())
	fmt.Fprintf(&b, "%-40s %9s %7s", "rule", "checks", "broken")
	for _, r := range slices.Sorted(maps.Keys(v.checks)) {
		fmt.Fprintf(&b, "\n%-40s %9d %7d", r, v.checks[r], v.broken[r])
	}
	return b.String()
}

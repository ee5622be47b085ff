package checker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/levee/levee"
)

// A story is a hand-made history of one key in processes 1 and 2, with times in milliseconds.
type story struct {
	history
	at cell
}

func newStory() *story {
	s := &story{at: cell{&setup{name: "c", ttl: time.Second, ifError: time.Second}, 0}}
	s.versions = map[cell][]version{s.at: {{exists: true}}}
	s.shape = even
	s.barrier(0, 0)
	return s
}

func millis(start, end int) span { return span{instant(start) * ms, instant(end) * ms} }

// barrier takes a millisecond. Process 2 has relinked so many times by then.
func (s *story) barrier(start int, relinks uint64) {
	s.barriers = append(s.barriers, barrier{millis(start, start+1), map[int]uint64{1: 0, 2: relinks}, relinks == 0})
}

func (s *story) fault(kind faultKind, process, start, end int) {
	s.faults = append(s.faults, fault{span: millis(start, end), kind: kind, process: process})
}

func (s *story) write(process, start, end int) *write {
	w := &write{call: call{span: millis(start, end), process: process, method: "Invalidate", deadline: instant(end) * ms}, cache: s.at.cache}
	s.writes, s.versions[s.at] = append(s.writes, w), append(s.versions[s.at], version{w.start, true, w})
	return w
}

// load sees the last version that the story has so far.
func (s *story) load(process, start, end int) *load {
	l := &load{
		span: millis(start, end), id: len(s.loads) + 1, process: process, entered: instant(start) * ms, asked: instant(start) * ms, deadline: never,
		cache: s.at.cache, saw: map[int]int{s.at.key: len(s.versions[s.at]) - 1},
	}
	s.loads = append(s.loads, l)
	return l
}

// laggingLoad tells of a write at 20 that has settled by 31, and of a load at 40 that misses it.
func (s *story) laggingLoad(method string) *load {
	s.at.cache.replica = true
	l := s.load(2, 40, 41)
	s.write(1, 20, 21).method = method
	s.barrier(30, 0)
	return l
}

// shedAt has process 1, with a share of one, shed a load for its wait. It returns the last sample.
func (s *story) shedAt(end int) *sample {
	s.samples = map[int][]sample{1: {{span: millis(end-10, end-10), share: 1}, {span: millis(end, end), share: 1, shed: 1}}}
	return &s.samples[1][1]
}

// read takes a millisecond, and returns l's value from the local tier, or else err.
func (s *story) read(process, start int, l *load, err error) *read {
	r := read{call: &call{span: millis(start, start+1), process: process, method: "Lookup", deadline: instant(start+1) * ms}, cell: s.at, err: err}
	if l != nil {
		r.value, r.source = value{s.at.cache.name, s.at.key, l.saw[s.at.key], l.id}, levee.FromLocal
	}
	s.reads = append(s.reads, r)
	return &s.reads[len(s.reads)-1]
}

// A tale tells a story that breaks one rule, and no longer does once it is given its excuse.
type tale struct {
	name   string
	breaks rule
	tell   func(s *story) (excuse func())
}

var stories = []tale{
	{"two processes load at once", oneLoad, func(s *story) func() {
		s.load(1, 10, 50)
		s.load(2, 20, 50)
		s.barrier(60, 0)
		return func() { s.write(1, 12, 13) }
	}},
	{"a lease runs out", oneLoad, func(s *story) func() {
		s.load(1, 10, 3000)
		s.load(2, 2000, 3000)
		s.barrier(3100, 0)
		return func() { s.stalls = []span{millis(100, 1500)} }
	}},
	{"one process loads twice while cut off", oneLoadHere, func(s *story) func() {
		s.fault(cutLink, 2, 5, 55)
		s.load(2, 10, 50)
		second := s.load(2, 20, 50)
		s.barrier(60, 1)
		return func() { second.relinks = 1 }
	}},
	{"three loads in a process", twoLoads, func(s *story) func() {
		first := s.load(1, 10, 50)
		s.write(1, 11, 12)
		s.load(1, 20, 50)
		s.load(1, 30, 50)
		return func() { first.deadline = 25 * ms }
	}},
	{"a process starves without Redis", nobodyStarves, func(s *story) func() {
		s.fault(longOutage, 0, 10, 50)
		s.barriers[0].quiet = false
		s.load(1, 35, 36)
		l := s.load(2, 55, 56)
		return func() { l.span = millis(40, 41) }
	}},
	{"a load too many", budget, func(s *story) func() {
		for process := range fleetMaxLoads + 1 {
			s.load(process, 10+process, 50)
		}
		return func() { s.fault(replacement, 0, 5, 40) }
	}},
	{"a load undoes a write", staleFill, func(s *story) func() {
		l := s.load(1, 10, 50)
		w := s.write(1, 20, 21)
		s.read(1, 60, l, nil)
		return func() { w.end = 60 * ms }
	}},
	{"a value from the future", realValue, func(s *story) func() {
		s.write(1, 20, 21)
		r := s.read(1, 10, s.load(1, 30, 31), nil)
		return func() { r.span = millis(40, 41) }
	}},
	{"a process misses its own write", ownWrite, func(s *story) func() {
		l := s.load(1, 10, 11)
		s.write(1, 20, 21)
		s.read(1, 40, l, nil)
		return func() { s.fault(snapshotRestart, 0, 30, 35) }
	}},
	{"an undone write is not sent again", ownWrite, func(s *story) func() {
		l := s.load(1, 10, 11)
		s.write(1, 20, 21)
		s.fault(snapshotRestart, 0, 30, 35)
		s.barrier(50, 1)
		r := s.read(1, 60, l, nil)
		return func() { r.span = millis(45, 60) }
	}},
	{"a stale copy outlives a message", heardWrite, func(s *story) func() {
		l := s.load(2, 10, 11)
		s.write(1, 20, 21)
		s.barrier(30, 0)
		s.read(2, 40, l, nil).stale = true
		s.fault(evictedJournal, 0, 25, 26)
		return func() { s.barriers[1].relinks[2] = 1 }
	}},
	{"a stale copy outlives a break that the journal covers", heardWrite, func(s *story) func() {
		l := s.load(2, 10, 11)
		s.write(1, 20, 21)
		s.barrier(30, 1)
		s.read(2, 40, l, nil).stale = true
		return func() { s.fault(evictedJournal, 0, 25, 26) }
	}},
	{"an unverified copy passes for fresh", missedWrite, func(s *story) func() {
		l := s.load(2, 10, 11)
		s.write(1, 20, 21)
		s.fault(emptyRestart, 0, 25, 26)
		s.barrier(30, 1)
		r := s.read(2, 40, l, nil)
		return func() { r.stale = true }
	}},
	{"an unverified copy is served too long", missedWrite, func(s *story) func() {
		l := s.load(2, 10, 11)
		s.write(1, 20, 21)
		s.fault(emptyRestart, 0, 25, 26)
		s.barrier(30, 1)
		s.read(2, 1500, l, nil).stale = true
		s.barrier(1600, 1)
		return func() { s.barriers[2].relinks[2] = 2 }
	}},
	{"an old value passes for fresh", boundedAge, func(s *story) func() {
		r := s.read(2, 1500, s.load(1, 10, 11), nil)
		return func() { r.stale = true }
	}},
	{"a copy outlives its stale window", boundedAge, func(s *story) func() {
		s.read(2, 2500, s.load(1, 10, 11), nil).stale = true
		return func() { s.at.cache.pins, s.pinned = 1, map[int]bool{2: true} }
	}},
	{"an old not-found", boundedAge, func(s *story) func() {
		s.versions[s.at][0].exists = false
		s.read(1, 1500, s.load(1, 10, 11), levee.ErrNotFound)
		return func() { s.load(2, 1000, 1001) }
	}},
	{"a reader gets Redis's error", noRedisError, func(s *story) func() {
		r := s.read(1, 10, nil, errors.New("connection refused"))
		return func() { r.err = levee.ErrOverloaded }
	}},
	{"a write claims to have reached Redis", saysDeferred, func(s *story) func() {
		s.fault(cutLink, 1, 10, 50)
		w := s.write(1, 20, 21)
		return func() { w.err = levee.ErrDeferred }
	}},
	{"the filter refuses an announced key", noFalseMiss, func(s *story) func() {
		s.at.cache.filter, s.versions[s.at][0].exists = true, false
		s.write(1, 20, 21)
		s.barrier(30, 0)
		r := s.read(2, 40, nil, levee.ErrNotFound)
		return func() { r.span = millis(25, 26) }
	}},
	{"a call outlasts its deadline", endsOnTime, func(s *story) func() {
		s.read(1, 10, nil, levee.ErrOverloaded).end = 1800 * ms
		return func() { s.stalls = []span{millis(100, 1500)} }
	}},
	{"another's cancellation", ownFailure, func(s *story) func() {
		r := s.read(1, 10, nil, context.Canceled)
		return func() { r.ctxErr = context.Canceled }
	}},
	{"another key's panic", ownFailure, func(s *story) func() {
		other := cell{s.at.cache, 1}
		s.versions[other] = []version{{exists: true}}
		l := s.load(1, 5, 10)
		l.saw, l.failed = map[int]int{other.key: 0}, true
		s.read(1, 9, nil, fmt.Errorf("panic: %s%d", failureText, l.id))
		return func() { l.saw[s.at.key] = 0 }
	}},
	{"a queue passes its limit", boundedSize, func(s *story) func() {
		s.gauges = []gauge{{name: "loads waiting", value: 13, limit: 12}}
		return func() { s.gauges[0].value-- }
	}},
	{"a replica's old row outlives the lag", lagEnds, func(s *story) func() {
		l := s.laggingLoad("Invalidate")
		r := s.read(2, 400, l, nil)
		return func() { r.span = millis(300, 301) }
	}},
	{"a replica's old row outlives the lag as the journal is lost", lagEnds, func(s *story) func() {
		l := s.laggingLoad("InvalidateAll")
		s.fault(emptyRestart, 0, 33, 35)
		s.barrier(200, 0)
		r := s.read(2, 400, l, nil)
		return func() { r.span = millis(300, 301) }
	}},
	{"a load is shed beside an idle permit", shedOnlyIfFull, func(s *story) func() {
		s.shedAt(500)
		l := s.load(1, 400, 500)
		return func() { l.entered = 300 * ms }
	}},
	{"a load is shed with Redis up", shedOnlyIfFull, func(s *story) func() {
		last := s.shedAt(500)
		return func() { last.outages++ }
	}},
	{"a load is shed before Redis goes silent", shedOnlyIfFull, func(s *story) func() {
		noticed := *s.shedAt(500)
		noticed.span, noticed.outages = millis(800, 800), 1
		s.samples[1] = append(s.samples[1], noticed)
		return func() { s.samples[1][2].span = millis(700, 700) }
	}},
	{"a reload reads a context that has gone back to its pool", contextLeftAlone, func(s *story) func() {
		r := s.read(1, 20, s.load(1, 10, 11), nil)
		s.lateUses = []lateUse{{30 * ms, r.call, "Value"}}
		return func() { s.lateUses = nil }
	}},
	{"one row fails a whole batch", onlyNamedKeys, func(s *story) func() {
		l := s.load(1, 5, 10)
		l.failedKeys = []int{1}
		s.read(1, 9, nil, fmt.Errorf("%s%d", failureText, l.id))
		return func() { l.failedKeys = []int{s.at.key} }
	}},
	{"a reader takes another process's TTL", ownTTL, func(s *story) func() {
		s.at.cache.briefTTL = 200 * ms
		r := s.read(2, 500, s.load(1, 10, 11), nil)
		return func() { r.process = 1 }
	}},
	{"a nil pointer fails a later call", nilPointer, func(s *story) func() {
		s.at.cache.nilErrors = true
		l := s.load(1, 5, 10)
		l.failed, l.nilError = true, true
		r := s.read(1, 5000, nil, defused((*pointerError)(nil)))
		return func() { r.start = 4 * ms }
	}},
}

func TestRulesRejectBadHistories(t *testing.T) {
	untold := maps.Clone(least)
	for _, test := range slices.Concat(stories, builtStories, auditStories) {
		delete(untold, test.breaks)
		t.Run(test.name, func(t *testing.T) {
			s := newStory()
			excuse := test.tell(s)
			if v := judge(&s.history); !maps.Equal(v.broken, map[rule]int{test.breaks: 1}) {
				t.Errorf("broken: %v, want only %q\n%s", v.broken, test.breaks, strings.Join(v.reports(), "\n"))
			}
			excuse()
			for _, report := range judge(&s.history).reports() {
				t.Error("in spite of the excuse, ", report)
			}
		})
	}
	for r := range untold {
		if !strings.Contains(string(r), "...") {
			t.Errorf("no story breaks %q", r)
		}
	}
}

func TestAnEmptyRunChecksTooLittle(t *testing.T) {
	gaps := judge(&newStory().history).gaps(oneServer, 1, 1)
	if want := 2 + len(oneServer.kinds) + len(least); len(gaps) != want {
		t.Errorf("%d gaps, want %d: %q", len(gaps), want, gaps)
	}
}

func TestScheduleHasEveryKindAndFollowsItsSeed(t *testing.T) {
	faultKinds := oneServer.kinds
	for seed := range uint64(100) {
		deal := func() [][]faultKind { return schedule(rand.New(rand.NewPCG(seed, 0)), faultKinds, len(faultKinds)) }
		if !slices.EqualFunc(deal(), deal(), slices.Equal) {
			t.Fatalf("seed %d gives two schedules", seed)
		}
		if got := slices.Sorted(slices.Values(slices.Concat(deal()...))); !slices.Equal(got, slices.Sorted(slices.Values(faultKinds))) {
			t.Fatalf("seed %d deals %q", seed, got)
		}
	}
}

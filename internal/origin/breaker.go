package origin

import (
	"errors"
	"sync"
	"time"

	"github.com/levee/levee/internal/clock"
)

var errBreakerOpen = errors.New("the breaker is open")

// A breaker stops the loads that are likely to fail, and no others.
//
// It judges each key and each [Source] by its own loads, and each recovers by its own probes.
// One state for the whole origin would let a bad row or a missing table stop everything, and
// then keep it stopped by failing every probe. Only a stall stops every source; see stall.go.
type breaker struct {
	at       float64       // share of failures that opens it; above 1, it never opens
	openFor  time.Duration // before a probe
	timeout  time.Duration // of one load
	onChange func(open bool, stops string)

	mu        sync.Mutex
	overall   evidence // of every source, without repeats, since one last opened
	silence   silence
	successes uint64
	notClosed map[*Source]struct{}
	openings  uint64

	stalled      bool
	nextWaiterAt clock.Instant
}

// A Source is where loads come from: one cache, the calls of Do outside any load, or those
// inside the loads of another source. Its address identifies it. The breaker's lock guards
// all but its name.
type Source struct {
	Name string // for the log

	calls *Source // see callsInside

	state   sourceState
	failing failingKeys
	batches failedBatches
	// A repeat is a failure of a key that had failed before. Repeats say nothing of the
	// source's other keys, so they are left out of distinct.
	all, distinct evidence
	lastBlamed    string // makes repeats of a key that fails and succeeds by turns
	newlyFailing  int    // keys, since the last success

	probing bool
	// Keys that have failed before wait for repeatProbeAt, and their failures do not move
	// probeAt. Otherwise a bad key that is read all the time would take every probe.
	probeAt, repeatProbeAt clock.Instant
	openings               uint64
	lastFailure            clock.Instant
	successesAtFailure     uint64 // the breaker's count at that time
	retired                bool
}

type sourceState uint8

const (
	// closed: only a key that has failed minLoads times in a row is paused.
	closed sourceState = iota
	// openForFailing: most loads fail, but of too few keys to condemn the others. Each key
	// is paused after every failure, and so is each batch; see [failedBatches].
	openForFailing
	// open: every load is refused, bar one probe at a time.
	open
)

// A pass lets one load through the breaker. The zero pass is for a load that it does not judge.
type pass struct {
	source   *Source
	ids      []string
	probe    bool
	openings uint64
}

func (b *breaker) enabled() bool { return b.at <= 1 }

// wouldRefuse reports whether allow would now fail.
func (b *breaker) wouldRefuse(s *Source, ids []string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refuses(s, ids)
}

// admit reports whether a load may queue. s is nil for work whose outcome is not reported.
func (b *breaker) admit(s *Source, ids []string, stalled bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.noteStall(stalled)
	return (s == nil || !b.refuses(s, ids)) && !b.stallRefuses()
}

func (b *breaker) refuses(s *Source, ids []string) bool {
	if s.state == closed && len(s.failing) == 0 {
		return false
	}
	now := clock.Now()
	suspects := s.failing.suspects(ids, now)
	switch {
	case s.failing.refuses(ids, now, b.openFor):
		return true
	case s.state == open && (s.probing || now < s.probeAt):
		return true
	case s.state == closed || suspects == 0:
		return false
	case s.state == open:
		// A batch that has failed before waits twice as long, so that its neighbours get a probe.
		same, _ := s.batches.within(forgetAge, now, suspects)
		return now < s.repeatProbeAt || same && len(ids) > 1 && now < s.repeatProbeAt.Add(b.openFor)
	case len(ids) == 1:
		return now < s.failing[ids[0]].last.Add(b.openFor)
	default:
		same, full := s.batches.within(b.openFor, now, suspects)
		return same || full
	}
}

// allow asks to start a load of the keys. The caller must hand the pass to record.
func (b *breaker) allow(s *Source, ids []string) (_ pass, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refuses(s, ids) {
		return pass{}, false
	}
	s.probing = s.state == open
	return pass{source: s, ids: ids, probe: s.probing, openings: s.openings}, true
}

// noteGivenUp takes a load whose caller has given up, and reports whether the origin has
// now been silent for so long that this counts as a timeout.
func (b *breaker) noteGivenUp(r report) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.enabled() && b.silence.add(r, b.timeout)
}

// record takes the end of a load.
func (b *breaker) record(p pass, r report) {
	s := p.source
	if s == nil || !b.enabled() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if p.probe {
		s.probing = false
	}
	switch {
	case r.outcome == unknown || s.retired:
	case p.openings != s.openings: // the load began before the source last opened
	case r.outcome == succeeded:
		b.recordSuccess(p, r)
	default:
		b.recordFailure(p, r)
	}
}

func (b *breaker) recordSuccess(p pass, r report) {
	s := p.source
	b.successes++
	b.silence, s.newlyFailing = silence{}, 0
	s.failing.forget(p.ids)
	b.overall.add(r)
	s.all.add(r)
	s.distinct.add(r)
	b.moveTo(s, closed)
}

func (b *breaker) recordFailure(p pass, r report) {
	s := p.source
	s.lastFailure, s.successesAtFailure = r.ended, b.successes
	suspects := s.failing.note(p.ids, r)
	repeat := suspects != 0
	if repeat && len(p.ids) > 1 {
		s.batches.note(suspects, r.ended)
	}
	if len(p.ids) == 1 && !repeat {
		repeat, s.lastBlamed = s.lastBlamed != "" && s.lastBlamed == p.ids[0], p.ids[0]
	}
	if p.probe {
		if s.repeatProbeAt = r.ended.Add(b.openFor); !repeat {
			s.probeAt = s.repeatProbeAt
		}
		return
	}

	if s.all.add(r); !repeat {
		s.newlyFailing += len(p.ids)
		s.distinct.add(r)
		b.overall.add(r)
	}
	switch {
	case !repeat && b.condemns(s):
		// What has opened this source is explained by it, and must not count against another.
		s.all, s.distinct, b.overall = evidence{}, evidence{}, evidence{}
		s.probeAt = r.ended.Add(b.openFor)
		s.openings++
		b.moveTo(s, open)
	case s.newlyFailing > 1 && s.all.fails(b.at), s.all.hangs(2, b.timeout):
		b.moveTo(s, openForFailing)
	}
}

// condemns reports whether a source that has just failed is to be stopped. While nothing
// succeeds in any source, the others' failures stand in for most of its own, so that a
// database with many caches is not given minLoads for each.
func (b *breaker) condemns(s *Source) bool {
	const ownFailures = 3
	own, overall := &s.distinct, &b.overall
	return own.fails(b.at) || own.hangs(2, b.timeout) ||
		own.streak() >= ownFailures && overall.streak() >= minLoads && overall.fails(b.at) ||
		own.wasted > 0 && overall.hangs(ownFailures, b.timeout)
}

func (b *breaker) moveTo(s *Source, state sourceState) {
	was := s.state
	switch s.state = state; {
	case was == closed && state != closed:
		b.notClosed[s] = struct{}{}
		b.openings++
		b.onChange(true, s.Name)
	case was != closed && state == closed:
		delete(b.notClosed, s)
		b.onChange(false, s.Name)
	}
}

// callsInside returns the source of the calls of Do that the loaders of s make. They go by
// those loaders' keys, so that a bad row or a missing table stops no other call of Do.
func (b *breaker) callsInside(s *Source) *Source {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s.calls == nil {
		s.calls = &Source{Name: "Do inside " + s.Name, retired: s.retired}
	}
	return s.calls
}

// retire forgets a source that will load no more.
func (b *breaker) retire(s *Source) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for ; s != nil; s = s.calls {
		s.retired = true
		delete(b.notClosed, s)
	}
}

// state returns whether the breaker is open for any source, and how often it has opened.
//
// A source that is seldom used may have no load to probe with for hours after an outage.
// So one that would let a probe through is left out once another source has succeeded.
func (b *breaker) state(stalled bool) (isOpen bool, openings uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.noteStall(stalled)
	now := clock.Now()
	for s := range b.notClosed {
		isOpen = isOpen || s.probing || now < s.lastFailure.Add(b.openFor) || s.successesAtFailure == b.successes
	}
	return isOpen || b.stalled, b.openings
}

package follow

import (
	"cmp"
	"log/slog"
	"sync"
	"time"

	"github.com/levee/levee/internal/clock"
)

// A place is where a problem has been met. Each has its own, so that the end of one hides no other.
type place uint8

const (
	inFleet place = iota
	inDatabase
	inApplying
	places
)

// A state is what the goroutines of a Follower tell each other.
type state struct {
	log *slog.Logger

	mu       sync.Mutex
	active   bool
	leaseEnd clock.Instant
	problems [places]error
	// logged is the last problem in the log, until a line has said that it is over.
	logged   string
	loggedAt clock.Instant

	currentAt clock.Instant // every commit before this has been invalidated; 0 if none is known to be
	changed   chan struct{} // closed and replaced when currentAt moves

	latest     checkpoint
	advancedAt clock.Instant // when latest was made; 0 if it is the one that the turn began with
	// Redis has a checkpoint with this position, which was made at this time.
	storedPosition string
	storedMadeAt   clock.Instant
}

func (s *state) beginTurn(from checkpoint) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active, s.latest, s.advancedAt = true, from, 0
	s.storedPosition, s.storedMadeAt = "", clock.Now()
}

func (s *state) endTurn() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active, s.problems[inApplying] = false, nil
}

// noteLease takes the time at which a claim or a renewal was sent.
func (s *state) noteLease(sent clock.Instant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaseEnd = sent.Add(leaseLasts)
}

func (s *state) hasLease() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return clock.Now() < s.leaseEnd
}

func (s *state) checkpoint() checkpoint {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest
}

func (s *state) advance(to checkpoint, currentAt clock.Instant) {
	s.mu.Lock()
	s.latest, s.advancedAt = to, clock.Now()
	s.mu.Unlock()
	s.noteCurrent(currentAt)
}

func (s *state) noteCurrent(at clock.Instant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at > s.currentAt {
		s.currentAt = at
		close(s.changed)
		s.changed = make(chan struct{})
	}
}

func (s *state) current() (at clock.Instant, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.currentAt, s.changed
}

// report returns what to tell the fleet, and when its checkpoint was made. It has none until this
// process has made one, as it cannot repeat the writes that another's checkpoint stands for.
func (s *state) report() (_ report, advancedAt clock.Instant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := report{currentAt: s.currentAt, problem: cmp.Or(s.problems[inDatabase], s.problems[inApplying])}
	if s.advancedAt != 0 {
		r.checkpoint = new(s.latest)
	}
	return r, s.advancedAt
}

func (s *state) noteStored(position string, madeAt clock.Instant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if madeAt > s.storedMadeAt { // or else it is from before a gap
		s.storedPosition, s.storedMadeAt = position, madeAt
	}
}

// stored returns the position of the checkpoint in Redis, and how long ago that was made.
func (s *state) stored() (position string, age time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.storedPosition, clock.Now().Sub(s.storedMadeAt)
}

// A problem that lasts is logged again at the first of these intervals, and another one at the second.
const (
	logSameEvery  = time.Minute
	logOtherEvery = 5 * time.Second
)

// noteProblem takes the problem that a place has now, or nil.
func (s *state) noteProblem(where place, problem error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.problems[where] = problem
	switch age := clock.Now().Sub(s.loggedAt); {
	case problem != nil && (age > logSameEvery || age > logOtherEvery && problem.Error() != s.logged):
		s.log.Error("levee: the follower is behind, so caches may serve old rows", "error", problem)
		s.logged, s.loggedAt = problem.Error(), clock.Now()
	case s.logged != "" && cmp.Or(s.problems[:]...) == nil:
		s.log.Info("levee: the follower works again")
		s.logged = ""
	}
}

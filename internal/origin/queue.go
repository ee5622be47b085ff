package origin

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
)

// ErrWaited is the reason for shedding a claim that has waited for MaxWait.
var ErrWaited = errors.New("waited too long for a permit")

// QueueConfig sets up a Queue.
type QueueConfig struct {
	Limit    int           // permits at first; see SetLimit
	MaxQueue int           // claims that wait for a turn or a permit
	MaxWait  time.Duration // of a claim that a reader waits for
	Rate     float64       // turns given per second; 0 for no limit
	InFleet  bool          // its permits can be withdrawn
}

// A Queue hands out a limited number of permits, in two steps.
//
// A load first gets its turn, and then prepares: it takes its locks and leases. Only
// when it is ready does it get a permit. Holding the permit from the start would take
// each round trip to Redis out of the database's budget. Preparing before the queue
// would let a lease wait here while another process had a permit free.
//
// So there are more turns than permits, but only by the [lookahead]: about as many
// loads as will start while one prepares.
type Queue struct {
	cfg  QueueConfig
	rate *rate.Limiter // nil for no limit

	mu        sync.Mutex
	limit     int
	running   int          // permits out; one that is lent on counts once
	runningIn [Classes]int // those of them that each class holds

	busyMicroseconds uint64        // the time for which permits have been out
	busyUpTo         clock.Instant // and until when that has been added up

	overdue   atomic.Int32 // permits whose loads still run after their contexts have ended
	peak      int
	waiting   lines        // for a turn
	ready     lines        // for a permit
	turns     [Classes]int // claims that are preparing or ready
	aside     int          // claims that have stepped aside
	borrowers []*Claim     // the waiting and ready claims that have a loan
	lookahead lookahead
	closed    bool
	idle      chan struct{} // closed once the queue is closed and no permit is out

	// These serve the fleet; see share.go.
	limitUntil  clock.Instant
	seat        int
	shiftIsNear bool
	resumedAt   clock.Instant // when the limit last rose from zero
	owedAt      clock.Instant // when the limit was last set while permits were due
	out         permitList
	peakDemand  int
	slowLoad    time.Duration
	shortage    chan struct{}

	nextToken  *time.Timer
	spareToken bool // a turn was given up with no load, so the next one needs no token of the rate

	shedFull, shedWaited uint64
}

// NewQueue returns a queue.
func NewQueue(cfg QueueConfig) *Queue {
	q := &Queue{cfg: cfg, limit: cfg.Limit, limitUntil: clock.Never, idle: make(chan struct{}), shortage: make(chan struct{}, 1)}
	if cfg.Rate > 0 {
		// The burst makes up for timers that fire late, and no more.
		q.rate = rate.NewLimiter(rate.Limit(cfg.Rate), int(min(math.Ceil(cfg.Rate/50), math.MaxInt32)))
	}
	return q
}

// dispatch gives out every permit and turn that it can. It follows each change.
func (q *Queue) dispatch() {
	for q.grantPermit() || q.lendPermit() || q.giveTurn() {
	}
	q.noteDemand()
}

func (q *Queue) grantPermit() bool {
	for class := Class(Classes); class > 0; {
		class--
		line := &q.ready[class]
		if line.len == 0 || !q.hasRoom(class) {
			continue
		}
		if !q.permitFree() || q.outranked(class) {
			return false
		}
		c := line.rotate().oldest()
		c.permit = q.newPermit(class)
		c.moveTo(Granted)
		return true
	}
	return false
}

// hasRoom reports whether the class may hold one more permit, should one be free.
func (q *Queue) hasRoom(class Class) bool {
	if !class.isCapped() {
		return true
	}
	q.expireLimit()
	return class.underCap(&q.runningIn) < capOf(q.limit)
}

// nextClass returns the highest class that waits for a turn. It passes over a capped class
// that has all the turns that it may, so that refreshes can use the permits that it leaves.
func (q *Queue) nextClass() (_ Class, found bool) {
	for class := Class(Classes); class > 0; {
		class--
		if q.waiting[class].len > 0 && q.capAllowsTurn(class) {
			return class, true
		}
	}
	return 0, false
}

// outranked reports whether a claim of a higher class waits for its turn.
func (q *Queue) outranked(class Class) bool {
	next, found := q.nextClass()
	return found && next > class
}

func (q *Queue) giveTurn() bool {
	class, found := q.nextClass()
	if !found || !q.turnFree(class) || !q.takeToken() {
		return false
	}
	// Once a tenant's oldest has used half its wait, its lane is not draining. Served in
	// order, each claim would get its turn just as its caller gave up. Served newest
	// first, most of those who are served at all are served quickly. A claim that has
	// stepped back keeps its place, as it holds locks that others wait for. A wait from
	// before the process had any permit says nothing of how fast the lane drains.
	lane := q.waiting[class].rotate()
	c := lane.oldest()
	if !class.IsBackground() && !c.steppedBack && clock.Now().Sub(max(c.since, q.resumedAt)) > q.cfg.MaxWait/2 {
		c = lane.newest()
	}
	c.moveTo(Preparing)
	return true
}

func (q *Queue) turnFree(class Class) bool {
	spare := q.spare(class)
	return (spare > 0 || spare+q.lookahead.turns(q.turnLimit(), q.running) > 0) && q.capAllowsTurn(class)
}

// spare is how many permits are left for a class once those who have their turns are served.
// It does not count the turns of lower classes, as those are served later.
func (q *Queue) spare(class Class) int {
	spare := q.turnLimit() - q.running
	for _, n := range q.turns[class:] {
		spare -= n
	}
	return spare
}

func (q *Queue) capAllowsTurn(class Class) bool {
	if !class.isCapped() {
		return true
	}
	limit, running := capOf(q.turnLimit()), class.underCap(&q.runningIn)
	return limit-running-class.underCap(&q.turns)+q.lookahead.turns(limit, running) > 0
}

// takeToken applies the rate. If it says no, dispatch runs again when it would say yes.
func (q *Queue) takeToken() bool {
	if q.rate == nil || q.spareToken || q.rate.Allow() {
		q.spareToken = false
		return true
	}
	if q.nextToken == nil {
		seconds := min((1-q.rate.Tokens())/q.cfg.Rate, time.Hour.Seconds())
		q.nextToken = time.AfterFunc(time.Duration(seconds*float64(time.Second))+1, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.nextToken = nil
			q.dispatch()
		})
	}
	return false
}

// Usage is a reading of a queue.
type Usage struct {
	Limit, Running, Peak, Queued int
	ShedFull, ShedWaited         uint64
	BusyMicroseconds             uint64
}

// addBusyTime comes before each change in the number of permits that are out.
func (q *Queue) addBusyTime(now clock.Instant) {
	step := now.Sub(q.busyUpTo).Truncate(time.Microsecond)
	q.busyMicroseconds, q.busyUpTo = q.busyMicroseconds+uint64(q.running)*uint64(step.Microseconds()), q.busyUpTo.Add(step)
}

// Usage reads the queue.
func (q *Queue) Usage() Usage {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.expireLimit()
	q.addBusyTime(clock.Now())
	return Usage{
		Limit: q.limit, Running: q.running, Peak: q.peak, Queued: q.queued(),
		ShedFull: q.shedFull, ShedWaited: q.shedWaited, BusyMicroseconds: q.busyMicroseconds,
	}
}

// Close sheds every claim, now and later. The channel is closed once every
// permit is back.
func (q *Queue) Close() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return q.idle
	}
	q.closed = true
	for _, lines := range []*lines{&q.waiting, &q.ready} {
		for class := range lines {
			for line := &lines[class]; line.len > 0; {
				line.next().oldest().shed(errs.ErrClosed)
			}
		}
	}
	if q.nextToken != nil {
		q.nextToken.Stop()
	}
	if q.running == 0 {
		close(q.idle)
	}
	return q.idle
}

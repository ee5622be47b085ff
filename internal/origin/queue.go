package origin

import (
	"cmp"
	"container/list"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
)

// ErrWaited is the reason for shedding a claim that has waited for MaxWait.
var ErrWaited = errors.New("waited too long for a permit")

var errQueueFull = errors.New("the queue is full")

// A Class is a priority. A claim is served only when no higher class waits.
type Class uint8

// The classes, lowest first.
const (
	Background  Class = iota // refreshes and warm-up
	LowPriority              // a caller whose key probably does not exist
	Caller
	Classes = iota
)

// QueueConfig sets up a Queue.
type QueueConfig struct {
	Limit    int           // permits at first; see SetLimit
	MaxQueue int           // claims that wait for a turn or a permit
	MaxWait  time.Duration // of a claim above Background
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
	running   int // permits out; one that is lent on counts once
	peak      int
	waiting   lines        // for a turn
	ready     lines        // for a permit
	turns     [Classes]int // claims that are preparing or ready
	aside     int          // claims that have stepped aside
	borrowers []*Claim     // the waiting and ready claims that have a lender
	lookahead lookahead
	closed    bool
	idle      chan struct{} // closed once the queue is closed and no permit is out

	// These serve the fleet; see share.go.
	limitUntil clock.Instant
	limitAfter int
	out        permitList
	peakDemand int
	slowLoad   time.Duration
	shortage   chan struct{}

	nextToken  *time.Timer
	spareToken bool // a turn was given up with no load, so the next one needs no token of the rate

	shedFull, shedWaited uint64
}

// lines holds a list of claims for each class, oldest first.
type lines [Classes]list.List

func (l *lines) len() (n int) {
	for class := range l {
		n += l[class].Len()
	}
	return n
}

// highest returns the line of the highest class that has a claim, or nil.
func (l *lines) highest() *list.List {
	for class := len(l) - 1; class >= 0; class-- {
		if l[class].Len() > 0 {
			return &l[class]
		}
	}
	return nil
}

func claimAt(place *list.Element) *Claim { return place.Value.(*Claim) }

// NewQueue returns a queue.
func NewQueue(cfg QueueConfig) *Queue {
	q := &Queue{cfg: cfg, limit: cfg.Limit, limitAfter: cfg.Limit, idle: make(chan struct{}), shortage: make(chan struct{}, 1)}
	if cfg.Rate > 0 {
		// The burst makes up for timers that fire late, and no more.
		q.rate = rate.NewLimiter(rate.Limit(cfg.Rate), int(min(math.Ceil(cfg.Rate/50), math.MaxInt32)))
	}
	return q
}

// dispatch gives out every permit and turn that it can. It follows each change.
func (q *Queue) dispatch() {
	for q.lendPermit() || q.grantPermit() || q.giveTurn() {
	}
	q.noteDemand()
}

// lendPermit serves one claim that can borrow. A borrowed permit could serve nobody
// else, so a claim that has yet to prepare gets it along with its turn.
func (q *Queue) lendPermit() bool {
	for _, c := range q.borrowers {
		i := slices.IndexFunc(c.need.Lenders, (*Permit).canLend)
		if i < 0 || c.phase == Waiting && !q.takeToken() {
			continue
		}
		c.permit, c.borrowed = q.newPermit(c.need.Lenders[i]), true
		if c.phase == Waiting {
			c.moveTo(Preparing)
		} else {
			c.moveTo(Granted)
		}
		return true
	}
	return false
}

func (q *Queue) grantPermit() bool {
	line := q.ready.highest()
	if line == nil || !q.permitFree() {
		return false
	}
	c := claimAt(line.Front())
	if q.outranked(c.need.Class) {
		return false
	}
	c.permit = q.newPermit(nil)
	c.moveTo(Granted)
	return true
}

// outranked reports whether a claim of a higher class waits for its turn.
func (q *Queue) outranked(class Class) bool {
	line := q.waiting.highest()
	return line != nil && claimAt(line.Front()).need.Class > class
}

func (q *Queue) giveTurn() bool {
	line := q.waiting.highest()
	if line == nil {
		return false
	}
	c := claimAt(line.Front())
	if !q.turnFree(c.need.Class) || !q.takeToken() {
		return false
	}
	// Once the oldest has used half its wait, the line is not draining. Served in
	// order, each claim would get its turn just as its caller gave up. Served newest
	// first, most of those who are served at all are served quickly. A claim that has
	// stepped back keeps its place, as it holds locks that others wait for.
	if c.need.Class > Background && !c.steppedBack && clock.Now().Sub(c.since) > q.cfg.MaxWait/2 {
		c = claimAt(line.Back())
	}
	c.moveTo(Preparing)
	return true
}

// turnFree does not count the turns of lower classes, as those are served later.
func (q *Queue) turnFree(class Class) bool {
	spare := q.limit - q.running
	for _, n := range q.turns[class:] {
		spare -= n
	}
	return spare > 0 || spare+q.lookahead.turns(q.limit, q.running) > 0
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

// queued counts the claims that MaxQueue limits: all that wait, other than for Redis.
func (q *Queue) queued() int { return q.waiting.len() + q.ready.len() + q.aside }

// shedIfFull makes room after a claim has joined either line.
func (q *Queue) shedIfFull(newcomer *Claim) {
	if newcomer.place != nil && q.queued() > q.cfg.MaxQueue {
		q.shedFull++
		q.victim(newcomer).shed(errs.Overloaded(errQueueFull))
		q.dispatch()
	}
}

// victim is the oldest claim of a lower class than the newcomer, or else the latest of
// its own class to ask for a turn.
func (q *Queue) victim(newcomer *Claim) *Claim {
	for class := range newcomer.need.Class {
		if oldest := cmp.Or(q.waiting[class].Front(), q.ready[class].Front()); oldest != nil {
			return claimAt(oldest)
		}
	}
	if latest := q.waiting[newcomer.need.Class].Back(); latest != nil {
		return claimAt(latest)
	}
	return newcomer
}

// Usage is a reading of a queue.
type Usage struct {
	Limit, Running, Peak, Queued int
	ShedFull, ShedWaited         uint64
}

// Usage reads the queue.
func (q *Queue) Usage() Usage {
	q.mu.Lock()
	defer q.mu.Unlock()
	return Usage{
		Limit: q.limit, Running: q.running, Peak: q.peak, Queued: q.queued(),
		ShedFull: q.shedFull, ShedWaited: q.shedWaited,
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
		for line := lines.highest(); line != nil; line = lines.highest() {
			claimAt(line.Front()).shed(errs.ErrClosed)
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

// Package budget decides which loads may run: a queue for permits in each
// process, a breaker, and a ledger that splits the fleet's permits between processes.
package budget

import (
	"container/list"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee/levee/internal/clock"
)

// Why a claim was shed.
var (
	ErrQueueFull = errors.New("the queue is full")
	ErrWaited    = errors.New("waited too long for a permit")
	ErrClosed    = errors.New("the origin is closed")
)

// A Class is a priority. A claim is served only when no higher class waits.
type Class uint8

// The classes, lowest first.
const (
	Background Class = iota // refreshes and warm-up
	Doubtful                // a caller whose key probably does not exist
	Caller
	Classes = iota
)

// QueueConfig sets up a Queue.
type QueueConfig struct {
	Limit    int           // permits at first; see SetLimit
	MaxQueue int           // claims waiting
	MaxWait  time.Duration // of a claim above Background
	Rate     float64       // permits granted per second; 0 for no limit
}

// A Queue hands out a limited number of permits.
type Queue struct {
	cfg  QueueConfig
	rate *rate.Limiter // nil for no limit

	mu        sync.Mutex
	limit     int
	running   int // permits out; one that is lent on counts once
	peak      int
	waiting   [Classes]list.List // of *Claim, oldest first
	queued    int
	borrowers []*Claim // the waiting claims that have a lender
	nextToken *time.Timer
	closed    bool
	idle      chan struct{} // closed once the queue is closed and no permit is out
}

// NewQueue returns a queue.
func NewQueue(cfg QueueConfig) *Queue {
	q := &Queue{cfg: cfg, limit: cfg.Limit, idle: make(chan struct{})}
	if cfg.Rate > 0 {
		// The burst makes up for timers that fire late, and no more.
		q.rate = rate.NewLimiter(rate.Limit(cfg.Rate), int(min(math.Ceil(cfg.Rate/50), math.MaxInt32)))
	}
	return q
}

// A Need is who waits for a load.
type Need struct {
	Class Class
	// Lenders are the permits of loads that wait for this one. It may borrow one,
	// or else loads that nest would deadlock once they held every permit.
	Lenders []*Permit
}

// A Claim is a place in the queue.
type Claim struct {
	q     *Queue
	need  Need
	since clock.Instant
	place *list.Element // nil once it has left the queue
	timer *time.Timer

	done   chan struct{}
	permit *Permit
	err    error
}

var alreadyDone = make(chan struct{})

func init() { close(alreadyDone) }

// Claim asks for a permit.
func (q *Queue) Claim(need Need) *Claim {
	q.mu.Lock()
	defer q.mu.Unlock()
	c := &Claim{q: q, need: need, done: alreadyDone}
	switch {
	case q.closed:
		c.err = ErrClosed
	case q.queued == 0 && q.running < q.limit && len(need.Lenders) == 0 && q.takeToken():
		c.permit = q.newPermit(nil)
	default:
		c.done = make(chan struct{})
		q.enqueue(c)
		q.dispatch()
		if q.queued > q.cfg.MaxQueue {
			q.settle(q.victim(c), nil, ErrQueueFull)
		}
	}
	return c
}

// victim picks whom a full queue sheds: a claim of a lower class than the
// newcomer, or else the newcomer.
func (q *Queue) victim(newcomer *Claim) *Claim {
	for class := range newcomer.need.Class {
		if oldest := q.waiting[class].Front(); oldest != nil {
			return oldest.Value.(*Claim)
		}
	}
	return newcomer
}

// Done is closed when the claim has been granted or shed.
func (c *Claim) Done() <-chan struct{} { return c.done }

// Result returns the permit, or why the claim was shed. Done must be closed.
func (c *Claim) Result() (*Permit, error) { return c.permit, c.err }

// Waiting reports whether the claim is still in the queue.
func (c *Claim) Waiting() bool {
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

// Update moves a waiting claim as its callers come and go.
func (c *Claim) Update(need Need) {
	q := c.q
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case c.place == nil:
	case need.Class != c.need.Class:
		q.dequeue(c)
		c.need = need
		q.enqueue(c)
	default: // it keeps its place and its deadline
		q.setLenders(c, need.Lenders)
	}
	q.dispatch()
}

// Cancel gives up the claim, and its permit if it has just been granted.
func (c *Claim) Cancel() {
	c.q.mu.Lock()
	if c.place != nil {
		c.q.dequeue(c)
	}
	permit := c.permit
	c.q.mu.Unlock()
	if permit != nil {
		permit.Release()
	}
}

func (q *Queue) enqueue(c *Claim) {
	place := q.waiting[c.need.Class].PushBack(c)
	c.place, c.since = place, clock.Now()
	q.queued++
	q.setLenders(c, c.need.Lenders)
	if c.need.Class > Background && q.cfg.MaxWait != clock.Forever {
		c.timer = time.AfterFunc(q.cfg.MaxWait, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			if c.place == place {
				q.settle(c, nil, fmt.Errorf("%w (%v)", ErrWaited, q.cfg.MaxWait))
			}
		})
	}
}

func (q *Queue) dequeue(c *Claim) {
	q.waiting[c.need.Class].Remove(c.place)
	c.place = nil
	q.queued--
	q.setLenders(c, nil)
	if c.timer != nil {
		c.timer.Stop()
	}
}

func (q *Queue) setLenders(c *Claim, lenders []*Permit) {
	if len(c.need.Lenders) > 0 {
		q.borrowers = slices.DeleteFunc(q.borrowers, func(b *Claim) bool { return b == c })
	}
	if c.need.Lenders = lenders; len(lenders) > 0 {
		q.borrowers = append(q.borrowers, c)
	}
}

func (q *Queue) settle(c *Claim, permit *Permit, err error) {
	q.dequeue(c)
	c.permit, c.err = permit, err
	close(c.done)
}

// dispatch grants all that can be granted.
func (q *Queue) dispatch() {
	for q.queued > 0 {
		c, lender := q.next()
		if c == nil || !q.takeToken() {
			return
		}
		q.settle(c, q.newPermit(lender), nil)
	}
}

func (q *Queue) next() (c *Claim, lender *Permit) {
	for _, c := range q.borrowers {
		if i := slices.IndexFunc(c.need.Lenders, (*Permit).canLend); i >= 0 {
			return c, c.need.Lenders[i]
		}
	}
	if q.running >= q.limit {
		return nil, nil
	}
	for class := Caller; ; class-- {
		line := &q.waiting[class]
		if line.Len() == 0 {
			continue // one of the classes has a claim, as queued is positive
		}
		// Once the oldest has used half its wait the line is not draining. In
		// order, each would be served just as its caller gave up; newest first,
		// most of those who are served are served quickly.
		oldest := line.Front().Value.(*Claim)
		if class > Background && clock.Now().Sub(oldest.since) > q.cfg.MaxWait/2 {
			return line.Back().Value.(*Claim), nil
		}
		return oldest, nil
	}
}

// takeToken applies the rate. If it says no, dispatch runs again when it would say yes.
func (q *Queue) takeToken() bool {
	if q.rate == nil || q.rate.Allow() {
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

// SetLimit changes the number of permits. Those already out are not called back.
func (q *Queue) SetLimit(limit int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limit = limit
	q.dispatch()
}

// Usage is a reading of a queue.
type Usage struct{ Limit, Running, Peak, Queued int }

// Usage reads the queue.
func (q *Queue) Usage() Usage {
	q.mu.Lock()
	defer q.mu.Unlock()
	return Usage{Limit: q.limit, Running: q.running, Peak: q.peak, Queued: q.queued}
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
	for class := range q.waiting {
		for line := &q.waiting[class]; line.Len() > 0; {
			q.settle(line.Front().Value.(*Claim), nil, ErrClosed)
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

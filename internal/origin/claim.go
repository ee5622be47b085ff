package origin

import (
	"context"
	"slices"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
)

// A Phase is how far a claim has come.
//
//	Waiting → Preparing → Ready → Granted
//	   ↑─ StepBack ─┘       │
//	   ↑──────── Requeue ───┘
type Phase uint8

// The phases.
const (
	Waiting   Phase = iota + 1 // for its turn
	Preparing                  // it has its turn; its owner calls Ready next
	Ready                      // for a permit
	Granted
	Shed
)

// maxHold is how long a ready claim waits for a permit, beyond the time that the
// lookahead plans for. After that its owner should give back what it has prepared.
const maxHold = 250 * time.Millisecond

// A Claim is one load's place in a queue. The queue's lock guards its fields.
type Claim struct {
	q     *Queue
	wake  chan<- struct{}
	need  Need
	phase Phase

	// In these two cases a claim is preparing without taking up one of the turns.
	aside    bool // see StepAside
	borrowed bool // it has its lender's permit already

	steppedBack, requeued bool

	since    clock.Instant // it has waited
	topClass Class         // the highest that it has left; see Update
	turnAt   clock.Instant // it last began to prepare
	timer    *time.Timer   // sheds it when its time is up

	// These are its place in the line of its phase, if that has one.
	tenant string
	lane   *lane
	place  node[Claim]

	permit *Permit
	err    error
}

// Claim asks for a permit. wake, which must have a buffer, receives when the queue
// has moved the claim to another phase.
func (q *Queue) Claim(need Need, wake chan<- struct{}) *Claim {
	q.mu.Lock()
	defer q.mu.Unlock()
	c := &Claim{q: q, need: need, since: clock.Now()}
	switch {
	case q.closed:
		c.shed(errs.ErrClosed)
	case q.waiting.len() == 0 && len(need.Loans) == 0 && q.turnFree(need.Class) && q.takeToken():
		c.moveTo(Preparing)
		q.noteDemand()
	default:
		c.moveTo(Waiting)
		c.startWaiting()
	}
	c.wake = wake
	return c
}

// ClaimAgain is Claim for a load whose permit was withdrawn. It has been through the line
// once, so it waits at the front. Its wait counts from since, so that a load which loses
// one permit after another is shed in the end.
func (q *Queue) ClaimAgain(need Need, wake chan<- struct{}, since clock.Instant) *Claim {
	q.mu.Lock()
	defer q.mu.Unlock()
	c := &Claim{q: q, need: need, since: since}
	switch {
	case q.closed:
		c.shed(errs.ErrClosed)
	case c.timeLeft() <= 0:
		c.shedForWaiting()
	default:
		c.waitAtFront()
	}
	c.wake = wake
	return c
}

// ClaimIfFree is Claim for a load that may turn out not to be needed. It returns nil
// unless its turn can come at once, and at no cost to another load.
func (q *Queue) ClaimIfFree(need Need, wake chan<- struct{}) *Claim {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || q.rate != nil || q.waiting.len() > 0 || len(need.Loans) > 0 || !q.turnFree(Background) || !q.turnFree(need.Class) {
		return nil
	}
	c := &Claim{q: q, need: need, since: clock.Now()}
	c.moveTo(Preparing)
	c.wake = wake
	return c
}

// Status returns the claim's phase, and why it was shed if it was.
func (c *Claim) Status() (Phase, error) {
	c.q.mu.Lock()
	defer c.q.mu.Unlock()
	return c.phase, c.err
}

// Permit returns the permit of a claim that Status has shown to be granted.
func (c *Claim) Permit() *Permit { return c.permit }

// Update moves a claim as its callers come and go. In another class, or for another tenant,
// it goes to the back.
//
// Its wait starts anew for the first caller of a higher class. It does not for later ones,
// who could otherwise come and go and keep the others waiting past MaxWait.
func (c *Claim) Update(need Need) {
	c.q.mu.Lock()
	defer c.q.mu.Unlock()
	switch {
	case c.lane == nil:
		return
	case need.Class == c.need.Class && c.staysInLane(need):
		c.setBorrower(false)
		c.need = need
		c.setBorrower(true)
	default:
		c.leavePhase()
		if c.topClass = max(c.topClass, c.need.Class); need.Class > c.topClass || c.need.Class.IsBackground() {
			c.since = clock.Now()
		}
		c.need = need
		c.enterPhase()
		c.armTimer()
	}
	c.q.dispatch()
}

// staysInLane is false if the claim's tenant has left, or if one has come in whose lane it
// would probably be served sooner.
func (c *Claim) staysInLane(need Need) bool {
	tenants, line := need.tenants(), c.line()
	switch {
	case slices.Equal(tenants, c.need.tenants()):
		return true
	case !slices.Contains(tenants, c.tenant):
		return false
	default:
		return line.lenOf(line.shortest(tenants)) >= c.lane.claims.len-1
	}
}

// StepAside gives up the turn of a claim that is preparing, until StepBack. It is
// for a preparation that waits for another process, and so may take any time.
// The claim then counts as queued, so it keeps its turn if the queue is full.
func (c *Claim) StepAside() {
	c.q.mu.Lock()
	defer c.q.mu.Unlock()
	if c.phase == Preparing && !c.borrowed && c.q.queued() < c.q.cfg.MaxQueue {
		c.leavePhase()
		c.aside = true
		c.enterPhase()
		c.q.spareToken = true
		c.q.dispatch()
	}
}

// StepBack reports whether the claim still has its turn, or has got another at once.
// Otherwise it now waits at the head of the line. If claims that had stepped aside went
// on without a turn, all that had piled up behind a stall would pass the rate together.
func (c *Claim) StepBack() (hasTurn bool) {
	c.q.mu.Lock()
	defer c.q.mu.Unlock()
	switch {
	case !c.aside:
	case c.q.closed:
		c.shed(errs.ErrClosed)
	default:
		c.discountPreparation()
		c.steppedBack = true
		c.waitAtFront()
	}
	return c.phase == Preparing
}

// Ready ends the preparation. If the claim is not granted within hold, its owner
// calls Requeue.
func (c *Claim) Ready() (hold time.Duration) {
	q := c.q
	q.mu.Lock()
	defer q.mu.Unlock()
	if c.borrowed {
		c.reconsiderLoan()
	}
	switch class := c.need.Class; {
	case c.borrowed:
		c.moveTo(Granted)
	case q.closed:
		c.shed(errs.ErrClosed)
	case q.permitFree() && q.ready.len() == 0 && q.hasRoom(class) && !q.outranked(class):
		c.permit = q.newPermit(class)
		c.moveTo(Granted)
	default:
		c.discountPreparation()
		c.moveTo(Ready)
		hold = min(min(maxHold, q.cfg.MaxWait)+q.lookahead.span(), c.timeLeft())
	}
	q.dispatch()
	q.shedIfFull(c)
	return hold
}

// Requeue sends a ready claim back to wait for another turn, with the wait that it
// has left, or sheds it if it has none. It reports false if the claim has been granted
// or shed meanwhile.
func (c *Claim) Requeue() bool {
	c.q.mu.Lock()
	defer c.q.mu.Unlock()
	if c.phase != Ready {
		return false
	}
	c.requeued, c.q.spareToken = true, true
	if c.timeLeft() > 0 {
		c.waitAtFront()
	} else {
		c.shedForWaiting()
	}
	return true
}

// Cancel gives up the claim, and its permit if it has one.
func (c *Claim) Cancel() {
	c.q.mu.Lock()
	defer c.q.mu.Unlock()
	c.shed(context.Canceled)
	if c.permit != nil {
		c.permit.release()
	}
	c.q.dispatch()
}

func (c *Claim) shed(err error) {
	c.err = err
	c.moveTo(Shed)
}

// moveTo changes the phase, and keeps the queue's lines and counts in step with it.
func (c *Claim) moveTo(phase Phase) {
	c.leavePhase()
	c.phase, c.aside = phase, false
	if phase == Preparing {
		c.turnAt, c.steppedBack = clock.Now(), false
	}
	c.enterPhase()
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Claim) enterPhase() {
	c.count(+1)
	if line := c.line(); line != nil {
		c.tenant = line.shortest(c.need.tenants())
		line.add(c)
		c.setBorrower(true)
	}
}

func (c *Claim) leavePhase() {
	c.count(-1)
	if line := c.line(); line != nil {
		line.remove(c)
		c.setBorrower(false)
	}
	if c.timer != nil {
		c.timer.Stop()
		c.timer = nil
	}
}

func (c *Claim) line() *line {
	switch c.phase {
	case Waiting:
		return &c.q.waiting[c.need.Class]
	case Ready:
		return &c.q.ready[c.need.Class]
	default:
		return nil
	}
}

func (c *Claim) count(n int) {
	switch {
	case c.aside:
		c.q.aside += n
	case c.phase == Ready, c.phase == Preparing && !c.borrowed:
		c.q.turns[c.need.Class] += n
	}
}

func (c *Claim) setBorrower(listed bool) {
	switch {
	case len(c.need.Loans) == 0:
	case listed:
		c.q.borrowers = append(c.q.borrowers, c)
	default:
		c.q.borrowers = slices.DeleteFunc(c.q.borrowers, func(b *Claim) bool { return b == c })
	}
}

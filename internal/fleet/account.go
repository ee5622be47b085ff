package fleet

// This file has a member's side of the protocol: when it reports, and what it makes of an
// answer. What it may run meanwhile is in rights.go.

import (
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/origin"
)

const (
	retryEvery = 100 * time.Millisecond // while reports fail
	// lookEvery is how often a member looks at its queue while others wait for its permits.
	// It is also the least time between two reports.
	lookEvery = 4 * time.Millisecond
	// demandLasts is how long a peak of demand counts, so that a member does not give
	// up permits between one load and the next.
	demandLasts = 250 * time.Millisecond
)

// loads is what an account reads of its member's queue.
type loads interface {
	Read() origin.Reading
	RunningSince(clock.Instant) int
}

// An account is one member's state in the protocol. It does no I/O and reads no clock. Its
// owner calls step after each event, and carries out the plan.
type account struct {
	last report // the last one made, or else the fields that never change

	inFlight   bool
	sentAt     clock.Instant
	nextReport clock.Instant
	failing    bool

	answer     answer // the last one
	answeredAt clock.Instant

	want           int
	wantAt, readAt clock.Instant

	rights rights
	// unseated is set while a report is on its way that claims a seat which has since ended.
	unseated bool
}

func newAccount(fixed report) *account {
	return &account{last: fixed, rights: rights{strict: fixed.Strict, scan: fixed.Scan}}
}

// A plan is what the owner of an account must do, in this order.
type plan struct {
	limit origin.Limit
	keep  int // loads beyond this many are to be cancelled
	// mustReport has the owner call report, and then answered or failed.
	mustReport bool
	nextStep   clock.Instant
}

// step brings the account up to date. connections is how many the member's pools hold.
func (a *account) step(now clock.Instant, q loads, connections int) plan {
	a.forgetEndedSeat(now)
	reading := q.Read()
	a.noteDemand(now, reading)
	a.rights.noteLoads(now, q)
	p := a.rights.plan(now, reading, a.failing)
	if a.inFlight {
		return p
	}

	due := a.nextReport
	if !a.failing && a.answeredAt != 0 {
		held := max(p.limit.Permits, reading.Running, connections)
		if a.hasNews(p.limit.Permits, held) {
			due = min(due, a.sentAt.Add(lookEvery))
		} else if held > p.limit.Permits || a.answer.Contended && a.givesUpAtOnce() && held > 0 {
			p.nextStep = min(p.nextStep, now.Add(lookEvery))
		}
	}
	if p.mustReport = now >= due; !p.mustReport {
		p.nextStep = min(p.nextStep, due)
	}
	return p
}

// forgetEndedSeat makes a newcomer of a strict member that has gone unanswered for too long.
// Its seat may be another's by now, and the ledger believes the seat that a report claims.
func (a *account) forgetEndedSeat(now clock.Instant) {
	if r := &a.rights; r.strict && a.last.Epoch != "" && now >= r.seatEnds {
		r.seat, r.keptWhole, r.grant = seat{}, 0, 0
		a.last.Epoch, a.unseated = "", a.inFlight
	}
}

// givesUpAtOnce reports whether the member has no whole permit of its own to sit on.
func (a *account) givesUpAtOnce() bool { return a.rights.seat.Whole == 0 }

func (a *account) noteDemand(now clock.Instant, r origin.Reading) {
	peak, lasts := r.PeakDemand, demandLasts
	if a.answer.Contended && a.givesUpAtOnce() {
		lasts = lookEvery
	}
	if now.Sub(a.readAt) > 2*demandLasts {
		peak = r.Demand // the peak may be long past
	}
	if a.readAt = now; peak >= a.want || now.Sub(a.wantAt) >= lasts {
		a.want, a.wantAt = peak, now
	}
	a.want = min(a.want, a.last.Max)
}

// hasNews reports whether the ledger should hear from the member before its time.
func (a *account) hasNews(permits, held int) bool {
	gaveUp := held < a.answer.Held || a.rights.heldSeat() != a.last.Seat
	// One that was refused part of what it asked for gains nothing by asking for more.
	wantsMore := a.want > max(permits, a.last.Want) && a.answer.Grant >= a.last.Want
	inTheWay := a.answer.Contended && a.givesUpAtOnce() && a.want < min(permits, a.last.Want)
	return gaveUp || wantsMore || inTheWay
}

// report makes the next report. running must have been read after the plan's limit was set,
// so that no more than the larger of the two can be running until the answer comes.
func (a *account) report(now clock.Instant, permits, running int) report {
	r := &a.last
	r.Seq++
	r.Want, r.Permits, r.Running, r.Seat = a.want, permits, running, a.rights.heldSeat()
	r.RoundTrip, r.Far = a.rights.distance.roundTrip.Milliseconds(), a.rights.distance.isFar()
	// The server's clock was past answer.Now at answeredAt, so this errs early.
	r.Fallback = a.answer.Now + a.rights.fallbackAt.Sub(a.answeredAt).Milliseconds()
	if o := a.answer.Override; o != nil {
		r.Override = &override{Loads: o.Loads, Stamp: o.Stamp, Lasts: max(o.Lasts-now.Sub(a.answeredAt).Milliseconds(), 0)}
	}
	a.inFlight, a.unseated, a.sentAt, a.nextReport = true, false, now, clock.Never
	return *r
}

func (a *account) answered(now clock.Instant, ans answer) {
	if a.forgetEndedSeat(now); a.unseated {
		a.failed(now)
		return
	}
	a.inFlight, a.failing = false, false
	a.answer, a.answeredAt = ans, now
	a.last.Acked, a.last.Epoch = a.last.Seq, ans.Epoch
	a.reportBy(a.sentAt.Add(time.Duration(ans.NextReport) * time.Millisecond))
	a.rights.take(ans, a.sentAt, now)
}

// failed is for a report with no answer. The ledger may have taken it all the same.
func (a *account) failed(now clock.Instant) {
	a.inFlight, a.failing = false, true
	a.reportBy(now.Add(retryEvery))
}

// reportBy is also how a member is woken. If a report is on its way, another follows it.
func (a *account) reportBy(t clock.Instant) {
	a.nextReport = min(a.nextReport, max(t, a.sentAt.Add(lookEvery)))
}

// leave has the member ask for nothing more. It goes on reporting what still runs.
func (a *account) leave(now clock.Instant) {
	a.last.Max = 0
	a.rights.leave(now)
	a.reportBy(now)
}

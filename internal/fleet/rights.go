package fleet

// This file has what a member may run at each instant, given the answers that it has had.

import (
	"slices"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/origin"
)

// rights are a member's seat and grant, with the times at which they begin and end.
type rights struct {
	strict, scan, leaving bool

	seat       seat
	standIn    part
	fallbackAt clock.Instant // from then on it uses all of its seat, whatever its grant
	seatEnds   clock.Instant // for a strict member: before the ledger could presume it dead

	// Loads that began on a larger seat are not loans, and are never cancelled. So the
	// member holds on to that many whole permits until they end.
	keptWhole int
	shrunkAt  clock.Instant

	grant     int
	grantEnds clock.Instant // of the part that is a loan
	covers    []cover

	distance  distance
	server    serverClock
	overrunAt clock.Instant // when a load was last seen to run outside its shift
	restUntil clock.Instant // it misses its shifts until then, to pay for that
}

// A cover lets a number of loads go on running until a time.
type cover struct {
	loads int
	ends  clock.Instant
}

// take applies the answer to a report that was sent at the given instant.
func (r *rights) take(a answer, sent, now clock.Instant) {
	r.server.note(sent, now, time.Duration(a.Now)*time.Millisecond)
	r.seatEnds, r.grantEnds = sent.Add(deadAfter-stopEarly), sent.Add(term-stopEarly)
	r.covers = append(r.covers, cover{loads: a.Covered, ends: r.grantEnds})
	if r.leaving {
		return
	}
	// A member falls back on its seat by not renewing its promise. But loans may have been
	// made against a seat that is new to it, and must end first.
	r.distance.note(now.Sub(sent), a.Seat.Part, r.server.doubt())
	if !a.Stay && !r.distance.isFar() || a.Seat != r.seat {
		r.fallbackAt = now.Add(fallbackAfter)
	}
	r.grant, r.standIn = a.Grant, a.StandIn
	r.setSeat(a.Seat, now)
}

func (r *rights) setSeat(s seat, now clock.Instant) {
	if s.Whole < r.seat.Whole {
		r.shrunkAt = now
	}
	r.seat, r.keptWhole = s, max(r.keptWhole, s.Whole)
}

func (r *rights) leave(now clock.Instant) {
	r.leaving, r.grant, r.standIn = true, 0, 0
	r.setSeat(seat{}, now)
}

// heldSeat is the seat that the ledger must keep for the member.
func (r *rights) heldSeat() seat {
	if r.keptWhole > 0 {
		return seat{Whole: r.keptWhole}
	}
	return r.seat
}

// shifts is the part that the member follows on the rota. At most one of the two is set.
func (r *rights) shifts() part { return max(r.seat.Part, r.standIn) }

func (r *rights) noteLoads(now clock.Instant, q loads) {
	if r.keptWhole > r.seat.Whole {
		r.keptWhole = max(min(r.keptWhole, q.RunningSince(r.shrunkAt)), r.seat.Whole)
	}
	r.covers = slices.DeleteFunc(r.covers, func(c cover) bool { return c.ends <= now })
	if r.overrunAt != 0 {
		// It has used a whole permit where it owns a part. The bound is for a database that
		// hung, after which the fleet should not stay idle for long.
		owed := now.Sub(r.overrunAt) << max(r.shifts().depth(), 0)
		r.restUntil = min(r.restUntil.Add(owed), now.Add(4*r.shifts().period()))
	}
	r.overrunAt = 0
}

// plan works out the limit and the loads to keep, and when either next changes.
func (r *rights) plan(now clock.Instant, reading origin.Reading, cutOff bool) plan {
	p := plan{nextStep: clock.Never, limit: origin.Limit{Until: clock.Never}}
	changesAt := func(t clock.Instant) {
		if t > now {
			p.nextStep = min(p.nextStep, t)
		}
	}
	allow := func(permits int, until clock.Instant) {
		if r.strict {
			until = min(until, r.seatEnds)
		}
		if now < until && permits > p.limit.Permits {
			p.limit = origin.Limit{Permits: permits, Until: until}
			changesAt(until)
		}
	}
	keep := func(loads int, until clock.Instant) {
		if r.strict {
			until = min(until, r.seatEnds)
		}
		if now < until && loads > p.keep {
			p.keep = loads
		}
	}

	keep(r.keptWhole, clock.Never)
	allow(min(r.grant, r.seat.Whole), clock.Never)
	if !r.strict {
		keep(1, clock.Never) // or a load that is longer than a shift could never end
	} else {
		changesAt(r.seatEnds)
	}
	allow(r.grant, r.grantEnds.Add(-min(reading.SlowLoad, term/6)))
	for _, c := range r.covers {
		if c.loads > p.keep {
			changesAt(c.ends)
		}
	}
	for _, c := range r.covers {
		keep(c.loads, c.ends)
	}

	switch {
	case now < r.fallbackAt:
		if r.seat.Whole == 0 || r.grant < r.seat.Whole {
			changesAt(r.fallbackAt)
		}
	case r.seat.Whole > 0:
		allow(r.seat.Whole, clock.Never)
	case r.seat.Part > 0 || r.standIn > 0 && cutOff:
		s := r.server.nextShift(r.shifts(), now, reading.SlowLoad, r.strict)
		if now >= s.start {
			keep(1, s.end.Add(-stopEarly/2))
		} else if reading.Running > r.keptWhole {
			r.overrunAt, r.restUntil = now, max(r.restUntil, s.start)
			changesAt(now.Add(stopEarly))
		}
		if now >= max(s.start, r.restUntil) {
			allow(1, s.lastStart)
		} else if r.distance.isFar() && !cutOff {
			// Its loads take their leases beforehand, or that round trip could use up the shift.
			prepareAt := s.start.Add(-r.distance.roundTrip)
			p.limit.ShiftIsNear = now >= prepareAt && s.start >= r.restUntil
			changesAt(prepareAt)
		}
		for _, t := range []clock.Instant{s.start, r.restUntil, s.end.Add(-stopEarly / 2), s.end.Add(time.Millisecond)} {
			changesAt(t)
		}
	case cutOff && !r.strict && !r.scan && !r.leaving:
		allow(1, clock.Never) // it can learn nothing, and promise 6 has it load
	}
	p.limit.Seat = r.seat.Whole
	return p
}

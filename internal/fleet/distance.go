package fleet

import "time"

const (
	// slowestRenewal is the longest round trip at which a loan can be kept alive. The answer
	// that renews it comes two round trips after the report that began it.
	slowestRenewal = term/2 - stopEarly
	// distanceStreak is how many answers in a row it takes to change a member's mind. Going
	// on the rota or off it costs its readers a wait, so one odd answer must not decide it.
	distanceStreak = 3
)

// A distance says whether a member is so far from Redis that it is better off on its seat,
// as in an outage, than with loans.
type distance struct {
	roundTrip time.Duration // of the last report that was answered
	costly    bool          // handing a permit over wastes more than the rota does
	streak    int
}

func (d *distance) isFar() bool { return d.roundTrip > slowestRenewal || d.costly }

// note takes the round trip of a report, the member's part, and its doubt of the server's clock.
func (d *distance) note(roundTrip time.Duration, p part, doubt time.Duration) {
	d.roundTrip = roundTrip
	// The rota is no use to a member that cannot tell when its shift is.
	if p == 0 || doubt > p.length()/4 {
		d.costly, d.streak = false, 0
		return
	}
	// A turn in the line takes about five round trips, and a turn in the rota one shift.
	limit := p.length() / 5
	if d.costly {
		limit /= 2
	}
	if d.streak++; roundTrip > limit == d.costly {
		d.streak = 0
	} else if d.streak == distanceStreak {
		d.costly, d.streak = !d.costly, 0
	}
}

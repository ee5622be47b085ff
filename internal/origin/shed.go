package origin

// This file has what a full queue sheds.

import (
	"errors"

	"github.com/levee/levee/internal/errs"
)

var errQueueFull = errors.New("the queue is full")

// queued counts the claims that MaxQueue limits: all that wait, other than for Redis.
func (q *Queue) queued() int { return q.waiting.len() + q.ready.len() + q.aside }

// shedIfFull makes room after a claim has joined either line.
func (q *Queue) shedIfFull(newcomer *Claim) {
	if newcomer.lane != nil && q.queued() > max(q.cfg.MaxQueue, q.due()) {
		q.shedFull++
		q.victim(newcomer).shed(errs.Overloaded(errQueueFull))
		q.dispatch()
	}
}

// victim is the oldest claim of a lower class than the newcomer, or else the latest of its
// own class to ask for a turn. Either way it is taken from the tenant that has the most
// claims in that class, so a tenant that fills the queue sheds its own loads.
func (q *Queue) victim(newcomer *Claim) *Claim {
	for class := range newcomer.need.Class {
		for _, line := range [...]*line{&q.waiting[class], &q.ready[class]} {
			if line.len > 0 {
				return line.longest().oldest()
			}
		}
	}

	waiting, ready := &q.waiting[newcomer.need.Class], &q.ready[newcomer.need.Class]
	claimsOf := func(tenant string) int { return waiting.lenOf(tenant) + ready.lenOf(tenant) }
	noisiest := newcomer.tenant
	for _, line := range [...]*line{waiting, ready} {
		if line.len > 0 && claimsOf(line.longest().tenant) > claimsOf(noisiest) {
			noisiest = line.longest().tenant
		}
	}
	if lane := waiting.laneOf(noisiest); lane != nil {
		return lane.newest()
	}
	return ready.laneOf(noisiest).newest()
}

package follow

// This file decides when this process is the active one.

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/feed"
)

const (
	// exchangeEvery is how often a process renews the lease, or looks whether it is free.
	exchangeEvery = time.Second
	// holdBack is how long a process leaves the lease to the others: after it has failed to follow,
	// and after an outage of Redis, when the last active process has the best claim.
	holdBack = 2500 * time.Millisecond
	// betweenSessions bounds how often the active process connects.
	betweenSessions = 100 * time.Millisecond
	// defaultPatience is how long the database is made to keep changes for a follower that is stuck.
	defaultPatience = 30 * time.Second
)

var errOtherRules = errors.New("follow: the active process lacks some of this one's rules, so those are not applied; " +
	"unless a deploy is under way, give each set of rules a name of its own")

// run stands by and takes its turns until ctx ends.
func (f *Follower) run(ctx context.Context) {
	var (
		claimFrom  clock.Instant
		replaces   string
		wasLast    bool // no other process is known to have been active since this one
		followedAt = clock.Now()
	)
	for pause := time.Duration(0); clock.Sleep(ctx, pause); {
		a := claim
		if pause = exchangeEvery; clock.Now() < claimFrom {
			a = look
		}
		sent := clock.Now()
		theirs, err := f.fleet.exchange(a, report{replaces: replaces})
		replaces = ""
		switch {
		case errors.Is(err, errStarting) && clock.Now().Sub(f.started) < exchangeEvery:
			pause = 5 * time.Millisecond
		case err != nil:
			if f.state.noteProblem(inFleet, err); !wasLast && !errors.Is(err, errStarting) {
				claimFrom = clock.Now().Add(holdBack)
			}
		case theirs.granted:
			f.state.noteProblem(inDatabase, theirs.problem) // until this process has seen that it is over
			if f.state.noteProblem(inFleet, nil); includes(theirs.rules, f.ruleIDs()) {
				f.state.noteCurrent(theirs.currentAt)
			}
			f.state.noteLease(sent)
			worked, failed := f.lead(ctx, f.resumeFrom(theirs.checkpoint), theirs.heldUntil)
			if wasLast = true; worked {
				followedAt = clock.Now()
			}
			if failed {
				claimFrom = clock.Now().Add(holdBack)
			}
		case theirs.holder != "":
			wasLast, replaces = false, f.standBy(theirs)
			if theirs.problem == nil {
				followedAt = clock.Now()
			}
		}
		if clock.Now().Sub(followedAt) > f.patience {
			f.skip(ctx)
			followedAt = clock.Now()
		}
	}
}

// standBy takes on the active process's state. It returns that process if this one should replace it.
//
// A process replaces one whose rules are fewer, so that a new rule holds from the start of a deploy.
func (f *Follower) standBy(theirs record) (replaces string) {
	defer f.state.noteProblem(inDatabase, nil)
	switch mine := f.ruleIDs(); {
	case includes(theirs.rules, mine):
		f.state.noteCurrent(theirs.currentAt)
		f.state.noteProblem(inFleet, theirs.problem)
	case includes(mine, theirs.rules):
		return theirs.holder
	default:
		f.state.noteProblem(inFleet, errOtherRules)
	}
	return ""
}

// resumeFrom returns the checkpoint from which a turn begins.
func (f *Follower) resumeFrom(stored checkpoint) checkpoint {
	if f.fleet.isOwn(stored) {
		return f.state.checkpoint() // which is no older, and whose lost writes the Store repeats
	}
	if servers, _ := f.fleet.haveAllWrites(); !includes(servers, stored.Servers) {
		return checkpoint{lost: "Redis may have lost the last invalidations of the process that was active before"}
	}
	return stored
}

// lead is one turn as the active process. It ends with the lease, or when this process has
// failed to follow, as another may be able to.
func (f *Follower) lead(ctx context.Context, from checkpoint, notBefore clock.Instant) (worked, failed bool) {
	f.state.beginTurn(from)
	defer f.state.endTurn()

	turn, end := context.WithCancel(ctx)
	leaseKept := make(chan struct{})
	go func() {
		defer close(leaseKept)
		defer end()
		f.keepLease(turn)
	}()
	// A process that has been replaced goes on until it learns so, or its lease would have ended.
	// It has fewer rules, and the rows that it takes from an outbox would be lost to the others.
	for clock.Sleep(turn, notBefore.Sub(clock.Now())); turn.Err() == nil; {
		ok, err := f.runSession(turn, from)
		worked = worked || ok
		switch hadPosition := from.Position != ""; {
		case turn.Err() != nil:
		case errors.Is(err, feed.ErrGap) && (hadPosition || ok):
			f.state.beginTurn(checkpoint{lost: strings.TrimPrefix(err.Error(), "follow: ")})
		case errors.Is(err, errRedefined):
		default:
			if f.state.noteProblem(inDatabase, err); !ok {
				failed = true
				end()
			}
		}
		clock.Sleep(turn, betweenSessions)
		from = f.state.checkpoint()
	}
	<-leaseKept
	_, _ = f.tell(resign) // or else the lease runs out
	return worked, failed
}

// keepLease stores the checkpoint each second. It returns when ctx ends or the lease is lost.
func (f *Follower) keepLease(ctx context.Context) {
	for clock.Sleep(ctx, exchangeEvery) {
		sent := clock.Now()
		held, err := f.tell(renew)
		f.state.noteProblem(inFleet, err)
		switch {
		case held:
			f.state.noteLease(sent)
		case err == nil, !f.state.hasLease():
			return
		}
	}
}

func (f *Follower) tell(a action) (held bool, _ error) {
	mine, advancedAt := f.state.report()
	theirs, err := f.fleet.exchange(a, mine)
	if theirs.granted && mine.checkpoint != nil {
		f.state.noteStored(mine.checkpoint.Position, advancedAt)
	}
	return theirs.granted, err
}

// skip keeps the database's disk from filling while no process follows, as when Redis is down.
func (f *Follower) skip(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	conn, err := f.source.Connect(ctx, f.name, f.wants)
	if err != nil {
		return // then the database writes no log either, or another process can reach it
	}
	defer conn.Close()
	if err := conn.Skip(ctx); err != nil && ctx.Err() == nil {
		f.log.Warn(fmt.Sprintf("levee: the database keeps its log for a follower that is stuck, and may run out of disk: %v", err))
	}
}

package dashboard

// This file keeps the board of the fleet up to date.

import (
	"context"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/inside"
	"github.com/levee/levee/internal/status"
)

const (
	// firstRound is short, as a request is waiting for it.
	firstRound = 300 * time.Millisecond
	// A large fleet is asked less often, so that it sends at most this much in a second.
	maxAnswersPerSecond = 500
	maxBytesPerSecond   = 1 << 20
)

type fleetReport struct {
	// SeenAt is when the fleet was last heard, or 0.
	SeenAt  instant `json:"seen_at"`
	EveryMs int64   `json:"every_ms"`
	// Problem says why it cannot be heard now.
	Problem *string `json:"problem"`
	// Lost is the processes that have fallen silent without closing their Stores.
	Lost []lostProcess `json:"lost"`
}

// A fleetView watches every process on one Redis.
type fleetView struct {
	board
	census
	state   fleetReport
	started instant
	// The next sample begins at sampledAt, and has waited for so many rounds.
	sampledAt instant
	waited    int

	parts   inside.Store
	now     func() instant
	askedAt instant       // when a request last came; the Dashboard's lock guards it
	ready   chan struct{} // closed after the first round
}

func newFleetView(store *levee.Store, now func() instant) *fleetView {
	v := &fleetView{parts: inside.OfStore(store), now: now, started: now(), ready: make(chan struct{})}
	v.store, v.census = watchStore(store, now()), newCensus()
	return v
}

// run calls the roll until ctx ends, or unwanted reports true.
func (v *fleetView) run(ctx context.Context, unwanted func() bool) {
	caller := status.Caller{Pipe: v.parts.Pipe, Names: v.parts.Names}
	defer caller.Close()
	records := newRecords(v.parts)
	defer records.wait()
	select {
	case <-v.parts.Link.Tried():
	case <-ctx.Done():
	}

	for every, first := firstRound, true; first || ctx.Err() == nil && !unwanted(); first = false {
		records.refresh(ctx, v.namesToRead())
		round, err := caller.Call(ctx, every)
		if first && err == nil && len(round.Processes) == 0 {
			round, err = caller.Call(ctx, every) // they may all have just answered another dashboard
		}
		v.take(round, records.last(), err)
		if err == nil || first {
			every = max(sampleEvery, time.Duration(len(round.Processes))*time.Second/maxAnswersPerSecond, time.Duration(round.Bytes)*time.Second/maxBytesPerSecond)
		}
		v.mu.Lock()
		v.state.EveryMs = every.Milliseconds()
		v.mu.Unlock()
		if first {
			close(v.ready)
		}
	}
}

// take keeps what was last seen if a round has failed. The next one that works then covers the gap.
func (v *fleetView) take(round status.Round, stored stored, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	now := v.now()
	if err != nil {
		v.state.Problem = new(status.ErrorText(err))
		v.store.poll(now, &v.events)
		v.store.sample(now, nil, &v.events)
		return
	}
	v.state.SeenAt, v.state.Problem = now, nil
	end := max(now-instant(round.Age.Milliseconds()), v.store.history.upTo+1) // a page asks only for later samples
	if v.rounds == 0 {
		v.sampledAt = end // the first round shows no growth, so it makes no sample
	}
	whole := v.count(now, v.sampledAt, round, stored)
	v.enlistAll(now)
	v.poll(now)
	v.events.noteSince(v.silentSince, now, event{Kind: processLost}, v.silentSince > 0)

	// A sample without some of the processes would be too low, and the next too high. That
	// is so after every outage, as they come back to Redis one by one.
	if !whole && v.waited < goneAfter {
		v.waited++
		return
	}
	v.settle(end - v.sampledAt)
	v.sample(end)
	v.sampledAt, v.waited = end, 0
}

// enlistAll gives each name that the fleet has a watch, and drops those that it no longer has.
func (v *fleetView) enlistAll(now instant) {
	v.origins = keep(v.origins, v.originSums, func(name string, sum *originSum) *originWatch {
		return &originWatch{
			identity: identity{name, name}, history: history[originSample]{upTo: v.sampledAt},
			read: func() status.Origin { return sum.Origin }, growth: sum.takeGrowth, busy: func() float64 { return sum.busy },
		}
	})
	v.caches = keep(v.caches, v.cacheSums, func(name string, sum *cacheSum) *cacheWatch {
		return &cacheWatch{identity: identity{name, name}, history: history[cacheSample]{upTo: v.sampledAt}, read: sum.read, growth: sum.takeGrowth}
	})
	for _, w := range v.caches {
		c, _ := w.read(now)
		w.origin = c.Origin
	}
	v.followers = keep(v.followers, v.followerSums, func(name string, sum *followerSum) *followerWatch {
		return &followerWatch{identity{name, name}, func() status.Follower { return sum.Follower }}
	})
	v.events.endOrphans(now, func(e event) bool {
		return e.Origin != "" && v.originSums[e.Origin] == nil || e.Follower != "" && v.followerSums[e.Follower] == nil
	})
}

func (v *fleetView) namesToRead() names {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.names()
}

func (v *fleetView) addTo(r *report) {
	r.View, r.Started, r.Fleet, r.Processes = ofFleet, v.started, new(v.state), v.processReports(r.Now)
	r.Fleet.Lost = v.lostProcesses()
	for _, p := range r.Processes {
		r.Store.PendingWrites += p.PendingWrites
	}
}

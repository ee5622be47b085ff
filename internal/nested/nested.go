// Package nested keeps account of what a loader reads from other caches, since its result can be
// no better than that. The loader's context carries the account.
package nested

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/tags"
)

// open counts the scopes of the process, so that a hit need not search its context while there is none.
var open atomic.Int64

// A Load is what the reads of a loader need to know of it.
type Load struct {
	Tags *tags.Table // of its cache
	// Shared says that its result may go to Redis, where no later message will correct it.
	Shared bool
	// Patient says that a stale result is of no use, so its reads wait for a reload if they can.
	Patient bool
}

// Inputs is what a loader has read.
type Inputs struct {
	Tags   tags.Inherited
	Stale  bool          // one was a stale copy or a Fallback
	LagEnd clock.Instant // one was loaded within ReplicaLag, and lasts only until then; otherwise 0
	// Unconfirmed says that one could not be checked against the fleet's latest writes.
	Unconfirmed bool
}

// A Scope is the context of one call of a loader.
type Scope struct {
	context.Context
	Load

	mu       sync.Mutex
	ended    bool
	inputs   Inputs
	catchUps map[Fleet]*catchUp
}

type scopeKey struct{}

// Begin returns the scope of a load. End must follow.
func Begin(ctx context.Context, load Load) *Scope {
	open.Add(1)
	return &Scope{Context: ctx, Load: load}
}

// End returns what the loader has read. Later reads with its context do not count.
func (s *Scope) End() Inputs {
	open.Add(-1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	return s.inputs
}

// Value implements [context.Context].
func (s *Scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// Of returns the scope of the loader that was given ctx, or nil.
func Of(ctx context.Context) *Scope {
	if open.Load() == 0 || ctx == nil { // a hit has never needed a context
		return nil
	}
	return search(ctx)
}

func search(ctx context.Context) *Scope {
	s, _ := ctx.Value(scopeKey{}).(*Scope)
	return s
}

// An Input is the answer to one read.
type Input struct {
	Tags        *tags.Set
	Stale       bool
	LagEnd      clock.Instant
	Unconfirmed bool
}

// Note adds an answer to the account.
func (s *Scope) Note(in Input) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return
	}
	all := &s.inputs
	all.Tags.Add(in.Tags, s.Tags)
	all.Stale, all.Unconfirmed = all.Stale || in.Stale, all.Unconfirmed || in.Unconfirmed
	if in.LagEnd != 0 && (all.LagEnd == 0 || in.LagEnd < all.LagEnd) {
		all.LagEnd = in.LagEnd
	}
}

// Known says of which writes that had reached Redis a process is sure to have heard.
type Known struct {
	Keys, Tags bool
	// Format1 says that a process of format 1 may be there. Its writes show only in the records.
	Format1 bool
}

// A Fleet is the other processes of a Store.
type Fleet interface {
	CatchUp(ctx context.Context) Known
}

type catchUp struct {
	done  chan struct{}
	known Known
}

// CatchUp calls that of the fleet, once for all the reads of the load, and waits until ctx ends.
//
// A writer that changes a row invalidates the inner cache and then the outer. If the outer
// load got its lease after both, nothing will refuse its fill, and this process may not have
// heard of either. But both had reached Redis by then, so one look after the lease finds them.
func (s *Scope) CatchUp(ctx context.Context, fleet Fleet) Known {
	s.mu.Lock()
	c := s.catchUps[fleet]
	if c == nil {
		if s.catchUps == nil {
			s.catchUps = make(map[Fleet]*catchUp)
		}
		c = &catchUp{done: make(chan struct{})}
		s.catchUps[fleet] = c
		go func() { // so that one read's short deadline does not spoil it for the others
			c.known = fleet.CatchUp(context.Background()) // Redis answers or fails in time
			close(c.done)
		}()
	}
	s.mu.Unlock()

	select {
	case <-c.done:
		return c.known
	case <-ctx.Done():
		return Known{}
	}
}

package origin

import (
	"context"
	"slices"
	"sync/atomic"
)

// A Load is one call of a loader. The reads that the loader makes find it in their
// context. Through it they borrow its permit, and notice that they wait for themselves.
type Load struct {
	Parent *Load // the load that waits for this one, if any
	Permit *Permit
	For    Requester // which the calls that the loader makes inherit
	Source *Source
	IDs    []string // the texts of the keys that it loads
	// ForProbe means that a probe of the same origin waits for it; see [Need.ForProbe].
	ForProbe bool

	started, withdrawn bool
	passedOn           bool // its error is that of a nested call; see blame.go
	probing            bool // it is a probe, or a probe waits for it
	nested             nestedErrors
	ended              atomic.Bool
	// lostNested means that a call of Do that the loader made has lost its permit. Do is not
	// repeated, so the loader's failure is as little its fault as if it had lost its own.
	lostNested atomic.Bool
}

type loadKey struct{}

// A loadContext carries a load and who it is for, in one allocation.
type loadContext struct {
	context.Context
	load *Load
}

func (c *loadContext) Value(key any) any {
	switch key.(type) {
	case loadKey:
		return c.load
	case requesterKey:
		return &c.load.For
	default:
		return c.Context.Value(key)
	}
}

// LoadOf returns the load whose loader was given ctx, or nil.
func LoadOf(ctx context.Context) *Load {
	l, _ := ctx.Value(loadKey{}).(*Load)
	return l
}

// Started reports whether Run called the loader. It did not if the breaker refused, or if the
// permit was withdrawn first.
func (l *Load) Started() bool { return l.started }

// Withdrawn reports whether the load lost its permit before Run returned. Its errors then say
// nothing of the origin. That includes any that the loader has given for single keys, along
// with rows for the others, which Run does not see.
func (l *Load) Withdrawn() bool { return l.withdrawn }

// Lend offers the permit of the nearest running load of o, among this one and those that
// wait for it. It returns nil if there is none. The caller must end the loan.
func (l *Load) Lend(o *Origin) *Loan {
	for ; l != nil; l = l.Parent {
		if l.Permit.q == o.queue && !l.ended.Load() {
			return &Loan{lender: l.Permit, load: l}
		}
	}
	return nil
}

// Covers reports whether this load, or one that waits for it, is loading the key.
func (l *Load) Covers(from *Source, id string) bool {
	for ; l != nil && !l.ended.Load(); l = l.Parent {
		if l.Source == from && slices.Contains(l.IDs, id) {
			return true
		}
	}
	return false
}

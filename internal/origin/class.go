package origin

import "context"

// A Class is a priority. A claim is served only when no higher class that could be served waits.
type Class uint8

// The classes, lowest first.
const (
	Background      Class = iota // refreshes and warm-up
	BatchBackground              // those that a Batch caller has set off, which share its limit
	Batch                        // a caller that may take only some of the permits; see batchLimit
	LowPriority                  // a caller whose key probably does not exist
	Caller
	Critical
	Classes = iota
)

// IsBackground reports whether no reader waits in the class. Its claims wait without a bound.
func (c Class) IsBackground() bool { return c <= BatchBackground }

// IsBatch reports whether the class is held to batchLimit.
func (c Class) IsBatch() bool { return c == Batch || c == BatchBackground }

// batchLimit is how many permits Batch loads may hold. They leave a quarter, rounded up, so
// that another caller need not wait for one of them to end. A lone permit cannot be kept
// back, or they would never run.
func batchLimit(limit int) int {
	if limit <= 1 {
		return limit
	}
	return limit - 1 - (limit-1)/4
}

// A Requester is who a call is for. Its class is Batch, Caller or Critical.
type Requester struct {
	Class  Class
	Tenant string
}

type requesterKey struct{}

// WithRequester returns a context whose calls are for r.
func WithRequester(ctx context.Context, r Requester) context.Context {
	return context.WithValue(ctx, requesterKey{}, &r)
}

// RequesterOf returns who the calls made with ctx are for. Inside a loader that is who the
// load is for, unless the loader has said otherwise.
func RequesterOf(ctx context.Context) Requester {
	if r, ok := ctx.Value(requesterKey{}).(*Requester); ok {
		return *r
	}
	return Requester{Class: Caller}
}

// ClassOf returns the class in which r waits for a read that an ordinary caller would
// wait for in the given one.
func (r Requester) ClassOf(read Class) Class {
	switch {
	case read == Background && r.Class == Batch:
		return BatchBackground
	case read == Background:
		return Background
	case read == LowPriority && r.Class > LowPriority:
		return r.Class - 1 // a flood of absent keys must not hold up the requester's other reads
	default:
		return r.Class
	}
}

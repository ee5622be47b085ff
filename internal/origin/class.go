package origin

import "context"

// A Class is a priority. A claim is served only when no higher class that could be served waits.
type Class uint8

// The classes, lowest first.
const (
	Background      Class = iota // refreshes and warm-up
	BatchBackground              // those that a Batch caller has set off, which share its limit
	Batch                        // a caller that may take only some of the permits; see capOf
	LowPriority                  // a caller whose key probably does not exist; see capOf and briefWait
	Caller
	Critical
	Classes = iota
)

// IsBackground reports whether no reader waits in the class. Its claims wait without a bound.
func (c Class) IsBackground() bool { return c <= BatchBackground }

// IsBatch reports whether the class's loads are for a Batch caller.
func (c Class) IsBatch() bool { return c == Batch || c == BatchBackground }

// isCapped reports whether the class is held to capOf.
func (c Class) isCapped() bool { return c.IsBatch() || c == LowPriority }

// underCap adds up the counts of the classes that share c's cap. LowPriority has a cap of its
// own, or a long Batch job would keep out every key that is newer than the filter.
func (c Class) underCap(counts *[Classes]int) int {
	if c.IsBatch() {
		return counts[Batch] + counts[BatchBackground]
	}
	return counts[c]
}

// capOf is how many permits the loads of a capped class may hold. They leave a quarter, rounded
// up, so that another caller need not wait for one of them to end. A lone permit cannot be kept
// back, or they would never run.
func capOf(limit int) int {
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

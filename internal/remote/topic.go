package remote

import (
	"context"
	"time"

	"github.com/levee/levee/internal/clock"
)

// A Topic tells a tier what it needs to know of the rest of the fleet. Package link
// implements it, and documents the methods.
type Topic interface {
	Ready() <-chan struct{}
	Linked() bool
	Readable(id string) (generation int64, ok bool)
	Generation() int64
	ConfirmGeneration() (wait func(cancel <-chan struct{}))
	WriteAndLease(ctx context.Context, id, holder string, leaseTTL time.Duration) (clock.Anchor, error)
	Defer(ids ...string)
}

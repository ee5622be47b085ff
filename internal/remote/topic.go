package remote

import (
	"context"

	"github.com/levee/levee/internal/pipe"
)

// A Topic tells a tier what it needs to know of the rest of the fleet. Package link
// implements it, and documents the methods.
type Topic interface {
	Ready() <-chan struct{}
	Linked() bool
	Readable(id string) (generation int64, ok bool)
	Generation() int64
	Write(ctx context.Context, ids []string, call func(id string) *pipe.Call) error
	Defer(ids ...string)
}

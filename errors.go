package levee

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/levee/levee/internal/errs"
)

var (
	// ErrNotFound means that the key has no value. Loaders return it, or
	// [database/sql.ErrNoRows], and callers test for it with [errors.Is].
	ErrNotFound = errs.ErrNotFound

	// ErrInvalidKey means that ValidKey refused the key, or that its text is longer
	// than 1,024 bytes or does not decode to an equal key.
	ErrInvalidKey = errors.New("levee: invalid key")

	// ErrOverloaded means that the load was shed to protect the origin. The error
	// that wraps it gives the reason: a full queue, a long wait or an open breaker.
	ErrOverloaded = errs.ErrOverloaded

	// ErrNotCached means that a read with [ReadOptions.NoLoad] would have needed a load.
	// The key may well have a value.
	ErrNotCached = errs.ErrNotCached

	// ErrDeferred means that a write has been applied in this process and queued
	// for Redis. Log it, and do not fail the request.
	ErrDeferred = errors.New("levee: invalidation deferred")

	// ErrClosed means that the Cache, or the Store or Origin that it needed, is closed.
	ErrClosed = errs.ErrClosed
)

// A BatchError holds the keys of a batch that failed. The others were answered.
// GetMany and Warm return one, and so may Config.LoadMany.
type BatchError[K comparable] struct {
	Failed map[K]error

	fromCache bool // GetMany or Warm made it, so a loader that returns it has only passed it on
}

// Error gives the number of failed keys, and one of their errors.
func (e *BatchError[K]) Error() string {
	var first string
	for _, err := range e.Failed {
		if text := fmt.Sprint(err); first == "" || text < first {
			first = text
		}
	}
	return fmt.Sprintf("levee: %d of the keys failed: %s", len(e.Failed), first)
}

// Unwrap returns the error of each failed key.
func (e *BatchError[K]) Unwrap() []error { return slices.Collect(maps.Values(e.Failed)) }

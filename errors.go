package levee

import (
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
)

var (
	// ErrNotFound means that the key has no value. Loaders return it, or
	// [sql.ErrNoRows], and callers test for it with [errors.Is].
	ErrNotFound = errors.New("levee: not found")

	// ErrInvalidKey means that ValidKey refused the key, or that its text is longer
	// than 1,024 bytes or does not decode to an equal key.
	ErrInvalidKey = errors.New("levee: invalid key")

	// ErrOverloaded means that the load was shed to protect the origin. The error
	// that wraps it gives the reason: a full queue, a long wait or an open breaker.
	ErrOverloaded = errors.New("levee: origin overloaded")

	// ErrDeferred means that a write has been applied in this process and queued
	// for Redis. Log it, and do not fail the request.
	ErrDeferred = errors.New("levee: invalidation deferred")

	// ErrClosed means that the Cache, or the Store or Origin that it needed, is closed.
	ErrClosed = errors.New("levee: closed")
)

func isNotFound(err error) bool {
	return errors.Is(err, ErrNotFound) || errors.Is(err, sql.ErrNoRows)
}

func overloaded(reason error) error { return fmt.Errorf("%w: %w", ErrOverloaded, reason) }

// A BatchError holds the keys of a batch that failed. The others were answered.
type BatchError[K comparable] struct{ Failed map[K]error }

// Error gives the number of failed keys, and one of their errors.
func (e *BatchError[K]) Error() string {
	var first string
	for _, err := range e.Failed {
		if text := err.Error(); first == "" || text < first {
			first = text
		}
	}
	return fmt.Sprintf("levee: %d of the keys failed: %s", len(e.Failed), first)
}

// Unwrap returns the error of each failed key.
func (e *BatchError[K]) Unwrap() []error { return slices.Collect(maps.Values(e.Failed)) }

// failures gathers a BatchError.
type failures[K comparable] struct{ failed map[K]error }

func (f *failures[K]) add(key K, err error) {
	if f.failed == nil {
		f.failed = make(map[K]error)
	}
	f.failed[key] = err
}

func (f *failures[K]) err() error {
	if f.failed == nil {
		return nil
	}
	return &BatchError[K]{Failed: f.failed}
}

// A panicError is a panic in the user's code. It wraps nothing: a panic with
// ErrNotFound is still a failure.
type panicError struct {
	what  string
	value string
	stack []byte
}

func (e *panicError) Error() string {
	return fmt.Sprintf("levee: %s panicked: %s\n%s", e.what, e.value, e.stack)
}

// safely runs the user's code where a panic would end the process, or strand the
// other callers of a flight.
func safely[T any](what string, fn func() (T, error)) (result T, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &panicError{what: what, value: fmt.Sprint(value), stack: debug.Stack()}
		}
	}()
	return fn()
}

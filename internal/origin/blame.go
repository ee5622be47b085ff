package origin

// This file has how to tell a loader's own failure from one that it only passes on. A nested
// read has been judged with its own source, and a call that was shed never met the database.
// To count a nested failure twice would let one bad inner key fail any number of outer ones,
// and so stop their cache.

import (
	"errors"
	"slices"
	"sync"

	"github.com/levee/levee/internal/errs"
	"github.com/levee/levee/internal/guard"
)

// maxNestedErrors is how many errors a load remembers: the first ones and the last, as
// a loader that makes many calls returns one of those, or all of them.
const maxNestedErrors = 8

// nestedErrors are the errors that a loader has had from its nested calls.
type nestedErrors struct {
	mu     sync.Mutex
	shed   bool
	failed []error
}

// NoteNestedError takes the error of a read that the loader has made, on any origin, or of
// a call of Do that is not to blame for it. It does nothing to a nil Load.
func (l *Load) NoteNestedError(err error) {
	if l == nil || err == nil {
		return
	}
	shed, n := errors.Is(err, errs.ErrOverloaded), &l.nested
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case shed:
		n.shed = true
	case len(n.failed) < maxNestedErrors:
		n.failed = append(n.failed, err)
	default:
		n.failed[maxNestedErrors-1] = err
	}
}

// passesOn reports whether the loader's error is, or wraps, that of a nested call. An
// ErrOverloaded that the loader has made itself is a failure like any other.
//
// So is a nested failure within a probe. The probe would otherwise not be spent, and the
// next load would be another.
func (l *Load) passesOn(err error) bool {
	n := &l.nested
	n.mu.Lock()
	shed, failed := n.shed, slices.Clone(n.failed)
	n.mu.Unlock()
	if shed && errors.Is(err, errs.ErrOverloaded) {
		return true
	}
	if l.probing || len(failed) == 0 {
		return false
	}
	// Comparing two errors panics if they have a field that cannot be compared.
	found, _ := guard.Call("comparing errors", func() (bool, error) {
		return slices.ContainsFunc(failed, func(nested error) bool { return errors.Is(err, nested) }), nil
	})
	return found
}

package origin

// This file has how to tell a loader's own failure from one that it only passes on.

import (
	"errors"

	"github.com/levee/levee/internal/errs"
)

// NoteNestedError takes the error of a call that the loader has made, on any origin.
// It does nothing to a nil Load.
func (l *Load) NoteNestedError(err error) {
	if l != nil && errors.Is(err, errs.ErrOverloaded) {
		l.nestedShed.Store(true)
	}
}

// passesOn reports whether the loader's error is that of a nested call which was shed. An
// ErrOverloaded that the loader has made itself is a failure like any other.
func (l *Load) passesOn(err error) bool {
	return l.nestedShed.Load() && errors.Is(err, errs.ErrOverloaded)
}

// Package errs holds the errors that the mechanisms return to levee's callers.
// Package levee exports them under its own names, and documents them.
package errs

import (
	"database/sql"
	"errors"
	"fmt"
)

// The errors that callers test for.
var (
	ErrNotFound   = errors.New("levee: not found")
	ErrOverloaded = errors.New("levee: origin overloaded")
	ErrNotCached  = errors.New("levee: not cached")
	ErrClosed     = errors.New("levee: closed")
)

// IsNotFound reports whether a loader's error means that the key has no value.
func IsNotFound(err error) bool {
	return errors.Is(err, ErrNotFound) || errors.Is(err, sql.ErrNoRows)
}

// Overloaded returns an ErrOverloaded that gives the reason.
func Overloaded(reason error) error { return fmt.Errorf("%w: %w", ErrOverloaded, reason) }

// A Setting says what is wrong with one field of a config.
type Setting struct {
	Config  string // the type, such as OriginConfig
	Field   string // such as Filter.Expected
	Problem string // a sentence whose subject is the field
}

func (s *Setting) Error() string { return fmt.Sprintf("levee: %s.%s %s", s.Config, s.Field, s.Problem) }

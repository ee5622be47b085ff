package checker

import "errors"

// A pointerError is like *url.Error: each of its methods panics on a nil pointer. A loader
// that returns such a nil by mistake has returned an error that is not nil.
type pointerError struct{ cause error }

func (e *pointerError) Error() string        { return e.cause.Error() }
func (e *pointerError) Unwrap() error        { return e.cause }
func (e *pointerError) Is(target error) bool { return errors.Is(e.cause, target) }

var errNilPointer = errors.New("an error whose methods panic")

// defused returns err, or errNilPointer if the rules could not look into it. levee may hand
// the loader's error to the caller as it is; it only must not call its methods unguarded.
func defused(err error) (safe error) {
	defer func() {
		if recover() != nil {
			safe = errNilPointer
		}
	}()
	if err != nil {
		_, _ = err.Error(), errors.Is(err, errNilPointer)
	}
	return err
}

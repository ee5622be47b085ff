package guard

import (
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"

	"github.com/levee/levee/internal/errs"
)

type unprintableError struct{}

func (e unprintableError) Error() string { panic(e) }

type touchyError struct{}

func (touchyError) Error() string { return "touchy" }

func (touchyError) Is(target error) bool {
	if target == sql.ErrNoRows {
		panic("do not compare me")
	}
	return false
}

func TestWhateverTheUserDoesBecomesASafeError(t *testing.T) {
	var nilPointer *url.Error
	for want, fn := range map[string]func() error{
		"it panicked: levee: not found": func() error { panic(errs.ErrNotFound) },
		"cannot be printed":             func() error { panic(unprintableError{}) },
		"a nil *url.Error":              func() error { return nilPointer },
		"returned a *fmt.wrapError":     func() error { return fmt.Errorf("querying: %w", nilPointer) },
		"returned a *errors.joinError":  func() error { return errors.Join(io.EOF, nilPointer) },
		"a guard.unprintableError":      func() error { return unprintableError{} },
		"do not compare me":             func() error { return touchyError{} },
	} {
		err := Do("it", fn)
		if err == nil || !strings.Contains(err.Error(), want) || errs.IsNotFound(err) {
			t.Errorf("got %v, want a failure with %q", err, want)
		}
	}
}

func TestSoundResultsPassUnchanged(t *testing.T) {
	n, err := Call("it", func() (int, error) { return 7, io.EOF })
	if n != 7 || err != io.EOF { //nolint:errorlint // Callers may compare with ==.
		t.Errorf("got %v and %v", n, err)
	}
}

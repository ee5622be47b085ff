// Package guard runs the user's code in places where a panic would end the process,
// or strand the other callers of a key.
package guard

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"

	"github.com/levee/levee/internal/errs"
)

// Call runs fn and turns a panic into an error. An error that fn returns has been
// through [Vet]. what names the user's code in such errors.
func Call[T any](what string, fn func() (T, error)) (result T, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = panicked(what+" panicked", value)
		}
	}()
	result, err = fn()
	return result, Vet(what, err)
}

// Do is Call for a function that returns only an error.
func Do(what string, fn func() error) error {
	_, err := Call(what, func() (struct{}, error) { return struct{}{}, fn() })
	return err
}

// Every error that levee compares a user's error with.
var targets = [...]error{
	errs.ErrNotFound, errs.ErrOverloaded, errs.ErrClosed, sql.ErrNoRows, context.Canceled, context.DeadlineExceeded,
}

// Vet returns err if it is safe to print and to test with [errors.Is]. If one of its
// methods panics, as those of a nil pointer do, Vet returns an error that says so.
//
// The methods of a user's error are user's code too. They are tried once here, so
// that the error can be passed on unwrapped and callers may still compare it with ==.
func Vet(what string, err error) (vetted error) {
	if err == nil {
		return nil
	}
	defer func() {
		value := recover()
		if value == nil {
			return
		}
		if v := reflect.ValueOf(err); v.Kind() == reflect.Pointer && v.IsNil() {
			vetted = fmt.Errorf("levee: %s returned a nil %T as its error; return a plain nil for success", what, err)
		} else {
			vetted = panicked(fmt.Sprintf("%s returned a %T, and a method of that error panicked", what, err), value)
		}
	}()
	_ = err.Error()
	for _, target := range targets {
		_ = errors.Is(err, target)
	}
	return err
}

// panicked wraps nothing: a panic with ErrNotFound is still a failure.
func panicked(summary string, value any) error {
	return fmt.Errorf("levee: %s: %s\n%s", summary, describe(value), debug.Stack())
}

// describe prints a panic's value. fmt survives a method that panics, but not if
// printing that second panic makes a third.
func describe(value any) (text string) {
	defer func() {
		if recover() != nil {
			text = fmt.Sprintf("a %T that cannot be printed", value)
		}
	}()
	return fmt.Sprint(value)
}

package codec

// This file has what can be said of a type before any value is seen.

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
)

// Unfit names a part of V that JSON never stores, if it has one. A type that encodes itself is
// taken at its word here, and its values are checked one by one.
func Unfit[V any]() error {
	t := reflect.TypeFor[V]()
	return survivesJSON(t, t.String(), make(map[reflect.Type]bool))
}

// survivesJSON finds a part of t that a value from Redis would lack, while the
// same value in the process that loaded it would have it.
func survivesJSON(t reflect.Type, path string, seen map[reflect.Type]bool) error {
	if seen[t] || encodesItself(t) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Interface:
		return fmt.Errorf("%s is an interface, whose type is lost", path)
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return fmt.Errorf("%s is a %s", path, t.Kind())
	case reflect.Map:
		key := reflect.Zero(t.Key())
		if key.Kind() != reflect.String && !key.CanInt() && !key.CanUint() && !encodesAsText(t.Key()) {
			return fmt.Errorf("%s has keys of type %s", path, t.Key())
		}
		return survivesJSON(t.Elem(), path, seen)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return survivesJSON(t.Elem(), path, seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if err := fieldSurvivesJSON(field, path+"."+field.Name, seen); err != nil {
				return err
			}
		}
	}
	return nil
}

func fieldSurvivesJSON(field reflect.StructField, path string, seen map[reflect.Type]bool) error {
	switch promoted := field.Anonymous && field.Type.Kind() == reflect.Struct; {
	case holdsNothing(field):
		return nil
	case field.Tag.Get("json") == "-":
		return fmt.Errorf(`%s is tagged "-"`, path)
	case !field.IsExported() && !promoted:
		return fmt.Errorf("%s is not exported", path)
	}
	return survivesJSON(field.Type, path, seen)
}

func holdsNothing(field reflect.StructField) bool { return field.Name == "_" || field.Type.Size() == 0 }

func encodesItself(t reflect.Type) bool {
	return has[json.Marshaler](t) && has[json.Unmarshaler](t) || encodesAsText(t)
}

func encodesAsText(t reflect.Type) bool {
	return has[encoding.TextMarshaler](t) && has[encoding.TextUnmarshaler](t)
}

// has reports whether a pointer to t has the methods of I.
func has[I any](t reflect.Type) bool { return reflect.PointerTo(t).Implements(reflect.TypeFor[I]()) }

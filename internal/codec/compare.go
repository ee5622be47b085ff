package codec

// This file compares a value with another, such as what its JSON has given back. reflect.DeepEqual
// would not name the field, and would object to what JSON merely normalises.

import (
	"bytes"
	"encoding/json"
	"math"
	"net"
	"reflect"
	"time"
	"unsafe"
)

// A comparison is of one value with its copy.
type comparison struct {
	// If spellings is not nil, a json.RawMessage that differs is no difference. Its text in
	// the copy is put here, with the original.
	spellings map[string]string
	// A type that encodes itself may have cycles, such as pointers to a parent.
	visited map[visit]bool
	// private says that no other goroutine has either value, so fields behind a lock may be read.
	private bool
}

type visit struct {
	original, copy unsafe.Pointer
	length         int
	of             reflect.Type
}

// difference returns the path to the first part in which a and b differ, such as ".Lines[].Name".
// It has no indexes or map keys, which would put the value's contents in a log. a and b have the
// same type, and are addressable.
func (c *comparison) difference(a, b reflect.Value) (path string, differs bool) {
	if same, known := c.sameMeaning(a, b); known {
		return "", !same
	}
	switch a.Kind() {
	case reflect.Struct:
		if lock, ok := lockIn(a.Type()); ok && !c.private {
			return "." + lock + ", or may: it guards fields that levee cannot safely read", true
		}
		for f := range a.Type().Fields() {
			if holdsNothing(f) {
				continue
			}
			if path, differs := c.difference(open(a.Field(f.Index[0])), open(b.Field(f.Index[0]))); differs {
				return "." + f.Name + path, true
			}
		}
		return "", false
	case reflect.Slice, reflect.Array, reflect.Map:
		if a.Len() != b.Len() {
			return "", true
		}
		return c.differenceInElements(a, b)
	case reflect.Pointer, reflect.Interface:
		if a.IsNil() || b.IsNil() || a.Elem().Type() != b.Elem().Type() {
			return "", !a.IsNil() || !b.IsNil()
		}
		if c.seenBefore(a, b) {
			return "", false
		}
		return c.difference(addressable(a.Elem()), addressable(b.Elem()))
	case reflect.Func, reflect.Chan:
		return "", a.IsNil() != b.IsNil()
	case reflect.Float32, reflect.Float64:
		return "", a.Float() != b.Float() && (!math.IsNaN(a.Float()) || !math.IsNaN(b.Float()))
	default:
		return "", !a.Equal(b)
	}
}

func (c *comparison) differenceInElements(a, b reflect.Value) (path string, differs bool) {
	switch {
	case a.Len() == 0 || c.seenBefore(a, b):
	case a.Kind() == reflect.Map:
		for key, element := range a.Seq2() {
			other := b.MapIndex(key)
			if !other.IsValid() {
				return "'s keys", true
			}
			if path, differs = c.difference(addressable(element), addressable(other)); differs {
				break
			}
		}
	case a.Type().Elem().Kind() == reflect.Uint8:
		return "", !bytes.Equal(a.Bytes(), b.Bytes())
	default:
		for i := 0; i < a.Len() && !differs; i++ {
			path, differs = c.difference(a.Index(i), b.Index(i))
		}
	}
	return "[]" + path, differs
}

// seenBefore reports whether two references are one, or have been compared already.
func (c *comparison) seenBefore(a, b reflect.Value) bool {
	if a.Kind() == reflect.Array || a.Kind() == reflect.Interface {
		return false
	}
	v := visit{original: a.UnsafePointer(), copy: b.UnsafePointer(), of: a.Type()}
	if a.Kind() == reflect.Slice {
		v.length = a.Len()
	}
	if v.original == v.copy || c.visited[v] {
		return true
	}
	if c.visited == nil {
		c.visited = map[visit]bool{}
	}
	c.visited[v] = true
	return false
}

// sameMeaning compares the types that have several forms for one value.
//
// A type's Equal method is not asked, as many compare only an ID.
func (c *comparison) sameMeaning(a, b reflect.Value) (same, known bool) {
	switch t := a.Type(); {
	case t == reflect.TypeFor[net.IP]():
		return net.IP(a.Bytes()).Equal(b.Bytes()), true
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && has[json.Marshaler](t):
		return c.sameJSON(a.Bytes(), b.Bytes()), true
	case t.Kind() != reflect.Struct:
		return false, false
	case t.ConvertibleTo(timeType):
		return asTime(a).Equal(asTime(b)), true
	default:
		return sameNumber(a, b)
	}
}

func asTime(v reflect.Value) time.Time {
	t, _ := reflect.TypeAssert[time.Time](v.Convert(timeType))
	return t
}

// sameJSON is for json.RawMessage, and the types that packages for databases have made after it.
func (c *comparison) sameJSON(original, written []byte) bool {
	if bytes.Equal(original, written) || len(original) == 0 && string(written) == "null" {
		return true
	}
	if c.spellings == nil || !json.Valid(original) || !json.Valid(written) {
		return false
	}
	c.spellings[string(written)] = string(original)
	return true
}

// sameNumber asks the Cmp method of the numbers in math/big, and of the decimal packages that
// follow it. Any other type's Cmp may be an order that looks at only some fields.
func sameNumber(a, b reflect.Value) (same, known bool) {
	if t := a.Type(); t.PkgPath() != "math/big" && t.Name() != "Decimal" {
		return false, false
	}
	cmp := a.Addr().MethodByName("Cmp")
	for _, other := range []reflect.Value{b, b.Addr()} {
		if cmp.IsValid() && cmp.Type() == reflect.FuncOf([]reflect.Type{other.Type()}, []reflect.Type{reflect.TypeFor[int]()}, false) {
			return cmp.Call([]reflect.Value{other})[0].Int() == 0, true
		}
	}
	return false, false
}

// lockIn returns the name of a field of t that is a lock or an atomic. Other goroutines may change
// such a struct while its MarshalJSON is safe, and reading a map then would end the process.
func lockIn(t reflect.Type) (name string, ok bool) {
	for f := range t.Fields() {
		of := f.Type
		if of.Kind() == reflect.Pointer {
			of = of.Elem()
		}
		if of.PkgPath() == "sync" || of.PkgPath() == "sync/atomic" {
			return f.Name, true
		}
	}
	return "", false
}

// open lets a field be read even if it is not exported. Such fields are what a MarshalJSON
// most often leaves out.
func open(field reflect.Value) reflect.Value {
	if field.CanInterface() {
		return field
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	held := reflect.New(v.Type()).Elem()
	held.Set(v)
	return held
}

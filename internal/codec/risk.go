package codec

// This file works out, once for a type, which of its values JSON might change. It may suspect too
// many, which only costs time. Strings that are not UTF-8 show in the JSON, and are left out here.

import (
	"encoding"
	"encoding/json"
	"reflect"
	"strings"
	"time"
)

// A risk reports whether JSON might change a value. It is nil for a type whose values are all safe.
type risk func(reflect.Value) bool

func always(reflect.Value) bool { return true }

var timeType = reflect.TypeFor[time.Time]()

func riskOf(t reflect.Type) risk { return risks{}.of(t) }

// risks holds the types that have been met. A risk is filled in once its type is done.
type risks map[reflect.Type]*risk

func (known risks) of(t reflect.Type) risk {
	if r, met := known[t]; met {
		return *r
	}
	// A type that holds itself comes back here before its risk is known.
	var done risk
	known[t] = new(risk(func(v reflect.Value) bool { return done != nil && done(v) }))
	done = known.workOut(t)
	*known[t] = done
	return done
}

func (known risks) workOut(t reflect.Type) risk {
	switch {
	case t == timeType:
		return offsetHasSeconds
	case t == reflect.TypeFor[json.Number]():
		return reflect.Value.IsZero // it is written as 0
	case hasOwnEncoding(t):
		// A map's element has no address. JSON then does not find the methods of its pointer,
		// and may write it in another way than it would alone.
		return func(v reflect.Value) bool { return !v.CanAddr() || failsAlone(v.Addr()) }
	}
	switch t.Kind() {
	case reflect.Interface:
		return func(v reflect.Value) bool { return !v.IsNil() }
	case reflect.Pointer:
		return known.ofPointer(t)
	case reflect.Slice, reflect.Array:
		return anyElement(known.of(t.Elem()))
	case reflect.Map:
		if hasOwnEncoding(t.Key()) {
			return always
		}
		return anyElement(known.of(t.Elem()))
	case reflect.Struct:
		return known.ofStruct(t)
	default:
		return nil
	}
}

// offsetHasSeconds is true of many zones before 1920 or so. RFC 3339 has no place for those
// seconds, so the instant moves by them.
func offsetHasSeconds(v reflect.Value) bool {
	t, _ := reflect.TypeAssert[time.Time](v)
	_, offset := t.Zone()
	return offset%60 != 0
}

func hasOwnEncoding(t reflect.Type) bool {
	return has[json.Marshaler](t) || has[json.Unmarshaler](t) || has[encoding.TextMarshaler](t) || has[encoding.TextUnmarshaler](t)
}

// failsAlone tries a part that encodes itself, such as a UUID, without the rest of the value.
// It is given a pointer to the part.
func failsAlone(pointer reflect.Value) bool {
	data, err := json.Marshal(pointer.Interface())
	return err != nil || roundTrip(pointer.Elem(), data, nil) != ""
}

func (known risks) ofPointer(t reflect.Type) risk {
	if t.Elem() != timeType && hasOwnEncoding(t.Elem()) {
		// The pointer is tried too, as it is lost if its target is written as null.
		return func(v reflect.Value) bool { return !v.IsNil() && failsAlone(addressable(v).Addr()) }
	}
	target := known.of(t.Elem())
	switch t.Elem().Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface:
		// A pointer to nil is written as null, and comes back as no pointer.
		return func(v reflect.Value) bool {
			return !v.IsNil() && (v.Elem().IsNil() || target != nil && target(v.Elem()))
		}
	}
	if target == nil {
		return nil
	}
	return func(v reflect.Value) bool { return !v.IsNil() && target(v.Elem()) }
}

func anyElement(element risk) risk {
	if element == nil {
		return nil
	}
	return func(v reflect.Value) bool {
		if v.Kind() == reflect.Map {
			for entries := v.MapRange(); entries.Next(); {
				if element(entries.Value()) {
					return true
				}
			}
			return false
		}
		for i := range v.Len() {
			if element(v.Index(i)) {
				return true
			}
		}
		return false
	}
}

func (known risks) ofStruct(t reflect.Type) risk {
	if !writesEveryField(t, map[string]bool{}) {
		return always
	}
	type fieldRisk struct {
		index int
		risk  risk
	}
	var fields []fieldRisk
	for f := range t.Fields() {
		if r := known.of(f.Type); r != nil && !holdsNothing(f) {
			fields = append(fields, fieldRisk{f.Index[0], r})
		}
	}
	if fields == nil {
		return nil
	}
	return func(v reflect.Value) bool {
		for _, f := range fields {
			if f.risk(v.Field(f.index)) {
				return true
			}
		}
		return false
	}
}

// writesEveryField reports whether each field of t that is not empty is sure to be written. Of
// two fields with one name JSON drops one or both, so taken gathers the names, also those of
// embedded structs. A tag may be invalid, which brings back the field's own name.
func writesEveryField(t reflect.Type, taken map[string]bool) bool {
	for f := range t.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case holdsNothing(f) && !f.Anonymous: // an embedded one still brings its names
		case name == "-", !f.IsExported() && !f.Anonymous:
			return false
		case strings.Contains(options, "omitzero") && f.Type != timeType && judgesZero(f.Type):
			return false
		case strings.Contains(options, "string") && (hasOwnEncoding(f.Type) || f.Type.Kind() == reflect.Pointer):
			return false
		case f.Anonymous && (f.Type.Kind() != reflect.Struct || hasOwnEncoding(f.Type) || !writesEveryField(f.Type, taken)):
			return false
		}
		if f.Name != "_" && (taken[f.Name] || taken[name]) {
			return false
		}
		if taken[f.Name] = true; name != "" {
			taken[name] = true
		}
	}
	return true
}

// judgesZero reports whether a type decides for itself what "omitzero" leaves out.
func judgesZero(t reflect.Type) bool {
	type judge interface{ IsZero() bool }
	return has[judge](t) || t.Implements(reflect.TypeFor[judge]())
}

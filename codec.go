package levee

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
)

// A Codec turns values into bytes and back. Unmarshal may keep the bytes it is given.
type Codec[V any] interface {
	Marshal(V) ([]byte, error)
	Unmarshal([]byte) (V, error)
}

// JSON returns the codec of encoding/json. Setting it as Config.Codec says that
// whatever JSON drops from V is not needed.
func JSON[V any]() Codec[V] { return jsonCodec[V]{} }

type jsonCodec[V any] struct{}

// Marshal passes a pointer, so that methods on *V are found as Unmarshal finds them.
func (jsonCodec[V]) Marshal(v V) ([]byte, error) { return json.Marshal(&v) }

func (jsonCodec[V]) Unmarshal(data []byte) (v V, err error) {
	err = json.Unmarshal(data, &v)
	return v, err
}

// decoderOf returns a function that decodes into a zero V. JSON can do that in place,
// which saves every hit an allocation and a copy.
func decoderOf[V any](codec Codec[V]) func([]byte, *V) error {
	if _, ok := codec.(jsonCodec[V]); ok {
		return func(data []byte, into *V) error { return json.Unmarshal(data, into) }
	}
	return func(data []byte, into *V) (err error) {
		*into, err = codec.Unmarshal(data)
		return err
	}
}

type rawCodec[V string | []byte] struct{}

func (rawCodec[V]) Marshal(v V) ([]byte, error)      { return append([]byte(nil), v...), nil }
func (rawCodec[V]) Unmarshal(data []byte) (V, error) { return V(data), nil }

// defaultCodec also says why that codec would not give back what it was given.
func defaultCodec[V any]() (codec Codec[V], lossy error) {
	if raw, ok := any(rawCodec[string]{}).(Codec[V]); ok {
		return raw, nil
	}
	if raw, ok := any(rawCodec[[]byte]{}).(Codec[V]); ok {
		return raw, nil
	}
	t := reflect.TypeFor[V]()
	return JSON[V](), survivesJSON(t, t.String(), make(map[reflect.Type]bool))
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
		if key.Kind() != reflect.String && !key.CanInt() && !key.CanUint() && !hasBoth[encoding.TextMarshaler, encoding.TextUnmarshaler](t.Key()) {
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
	case field.Name == "_" || field.Type.Size() == 0:
		return nil
	case field.Tag.Get("json") == "-":
		return fmt.Errorf(`%s is tagged "-"`, path)
	case !field.IsExported() && !promoted:
		return fmt.Errorf("%s is not exported", path)
	}
	return survivesJSON(field.Type, path, seen)
}

func encodesItself(t reflect.Type) bool {
	return hasBoth[json.Marshaler, json.Unmarshaler](t) || hasBoth[encoding.TextMarshaler, encoding.TextUnmarshaler](t)
}

func hasBoth[A, B any](t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[A]()) && p.Implements(reflect.TypeFor[B]())
}

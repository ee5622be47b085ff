// Package codec turns values into the bytes that Redis stores, and back.
package codec

import (
	"encoding/json"
	"reflect"
)

// A Codec is levee.Codec.
type Codec[V any] interface {
	Marshal(V) ([]byte, error)
	Unmarshal([]byte) (V, error)
}

// JSON is encoding/json, with whatever that loses.
type JSON[V any] struct{}

// Marshal passes a pointer, so that methods on *V are found as Unmarshal finds them.
func (JSON[V]) Marshal(v V) ([]byte, error) { return json.Marshal(&v) }

// Unmarshal decodes a value.
func (j JSON[V]) Unmarshal(data []byte) (v V, err error) {
	err = j.unmarshalInto(data, &v)
	return v, err
}

func (JSON[V]) unmarshalInto(data []byte, into *V) error { return json.Unmarshal(data, into) }

// DecoderOf returns a function that decodes into a zero V. JSON can do that in place,
// which saves every hit an allocation and a copy.
func DecoderOf[V any](c Codec[V]) func([]byte, *V) error {
	// A user's codec may embed one of ours and replace its Unmarshal, so only these very types will do.
	switch c.(type) {
	case JSON[V], losslessJSON[V]:
		return JSON[V]{}.unmarshalInto
	}
	return func(data []byte, into *V) (err error) {
		*into, err = c.Unmarshal(data)
		return err
	}
}

type raw[V string | []byte] struct{}

func (raw[V]) Marshal(v V) ([]byte, error)      { return append([]byte(nil), v...), nil }
func (raw[V]) Unmarshal(data []byte) (V, error) { return V(data), nil }

// Lossless returns the default codec. It stores a string or a []byte as it is, and anything else
// as JSON. Its Marshal fails with a *[LossError] if Unmarshal would give another value.
func Lossless[V any]() Codec[V] {
	if c, ok := any(raw[string]{}).(Codec[V]); ok {
		return c
	}
	if c, ok := any(raw[[]byte]{}).(Codec[V]); ok {
		return c
	}
	return losslessJSON[V]{atRisk: riskOf(reflect.TypeFor[V]())}
}

// Sizing returns a codec for a cache that encodes its values only to learn their size.
func Sizing[V any]() Codec[V] {
	c := Lossless[V]()
	if checked, ok := c.(losslessJSON[V]); ok {
		return checked.JSON
	}
	return c
}

// IsLossless reports whether c is the codec of [Lossless], or compresses that.
func IsLossless[V any](c Codec[V]) bool {
	if compressed, ok := c.(Compressed[V]); ok {
		c = compressed.Inner
	}
	_, ok := c.(losslessJSON[V])
	return ok
}

package levee

import (
	"reflect"

	"github.com/levee/levee/internal/codec"
)

// A Codec turns values into bytes and back. Unmarshal may keep the bytes it is given.
type Codec[V any] interface {
	Marshal(V) ([]byte, error)
	Unmarshal([]byte) (V, error)
}

// JSON returns the codec of encoding/json. Setting it as Config.Codec says that
// whatever JSON drops from V is not needed, so levee does not look for that.
func JSON[V any]() Codec[V] { return codec.JSON[V]{} }

// Compressed returns a codec that compresses what inner encodes, or the default codec if inner
// is nil. A value may have up to 64 MiB before it is compressed. LocalBytes counts that size.
func Compressed[V any](inner Codec[V]) Codec[V] {
	if inner == nil {
		inner = codec.Lossless[V]()
	}
	return codec.Compressed[V]{Inner: inner}
}

// ShapeOf returns a digest of V's fields, with their names, order, types and tags, at any depth.
// As Config.Version, it keeps a release from reading the values of another that has a different V.
// It does not see a change of Codec, of a method such as MarshalJSON, or of what a field means.
func ShapeOf[V any]() string { return codec.Shape(reflect.TypeFor[V]()) }

// resolveCodec returns the codec that a cache uses, given the one in its config.
func resolveCodec[V any](p *problems, c Codec[V], hasStore bool) Codec[V] {
	switch {
	case c == nil && !hasStore:
		return codec.Sizing[V]()
	case c == nil:
		c = codec.Lossless[V]()
	}
	if hasStore && codec.IsLossless(c) {
		if unfit := codec.Unfit[V](); unfit != nil {
			p.add("Codec", "is required, as JSON would change the value: %v (set it to levee.JSON to accept that)", unfit)
		}
	}
	return c
}

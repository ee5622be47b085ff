package levee

import (
	"reflect"

	"github.com/levee/levee/internal/codec"
)

// A Codec turns values into bytes and back. Unmarshal may keep the bytes it is given.
//
// The default codec stores strings and []byte as they are, and other values as JSON. It stores
// no value that JSON would change:
//
//   - [New] refuses a type with an unexported, "-" or interface field, unless the type encodes
//     itself.
//   - Other losses depend on the value: a string that is not UTF-8, a field that an embedded
//     time.Time or a MarshalJSON leaves out, two fields with one name. Such a value stays in the
//     process that loaded it, which loads it again after LocalTTL. It counts in
//     [Stats.Unstorable], and is logged with the field's name. [Cache.Set] returns that as an error.
//   - A type that encodes itself is compared with its private fields. It counts as changed if it
//     keeps anything else there, or has a lock.
//
// Only values that could be affected are decoded again to find out, so a plain struct costs no
// more than JSON does. These changes are allowed, so another process may read:
//
//   - A time.Time as the same instant, without the zone's name or the monotonic reading. As a
//     map's key it must be in UTC.
//   - An empty slice or map as nil, or the reverse, and a nil json.RawMessage as null.
//   - A number of math/big, a Decimal with a Cmp method, a net.IP or −0 as an equal one in
//     another form, such as 1.5 for 1.50.
//   - Two pointers to one thing as two copies.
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

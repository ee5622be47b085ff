package codec

import (
	"fmt"

	"github.com/klauspost/compress/s2"
)

// maxExpanded bounds what a damaged or foreign record can make a reader allocate.
const maxExpanded = 64 << 20

var errExpandsTooFar = fmt.Errorf("the value has over %d MiB when it is not compressed", maxExpanded>>20)

// Compressed stores what Inner encodes as one block of S2. Every Redis hit pays for
// decompression, and S2 does that several times as fast as gzip or Zstandard.
type Compressed[V any] struct{ Inner Codec[V] }

// Marshal encodes and compresses a value.
func (c Compressed[V]) Marshal(v V) ([]byte, error) {
	data, err := c.Inner.Marshal(v)
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxExpanded:
		return nil, errExpandsTooFar
	}
	return s2.EncodeBetter(nil, data), nil
}

// Unmarshal decompresses and decodes a value.
func (c Compressed[V]) Unmarshal(data []byte) (v V, err error) {
	if expandedSize(data) > maxExpanded {
		return v, errExpandsTooFar
	}
	if data, err = s2.Decode(nil, data); err != nil {
		return v, fmt.Errorf("decompressing: %w", err)
	}
	return c.Inner.Unmarshal(data)
}

// expandedSize is 0 for a damaged block, which s2.Decode refuses.
func expandedSize(data []byte) int {
	size, _ := s2.DecodedLen(data)
	return size
}

// SizerOf returns a function that gives the size in memory of a value that c has encoded,
// as nearly as its encoding tells.
func SizerOf[V any](c Codec[V]) func(data []byte) int {
	if _, ok := c.(Compressed[V]); ok {
		return expandedSize
	}
	return func(data []byte) int { return len(data) }
}

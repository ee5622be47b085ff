package filter

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"sync/atomic"

	"github.com/zeebo/xxh3"
)

// A digest is all that a filter needs of a key: the 64-bit XXH3 of its text.
// It is part of the stored format, and so is position.
type digest uint64

func digestOf(id string) digest       { return digest(xxh3.HashString(id)) }
func digestOfText(text []byte) digest { return digest(xxh3.Hash(text)) }

const digestLen = 20

// appendText renders the two halves in ten digits each, as the scripts read them.
func (d digest) appendText(b []byte) []byte {
	return fmt.Appendf(b, "%010d%010d", uint32(d>>32), uint32(d))
}

// position is the i'th bit of a key. The terms stay below 2^53, so Lua agrees.
// The cube keeps the positions apart when the step is a multiple of the size.
func (d digest) position(i, size uint64) uint64 {
	return (uint64(d>>32) + i*uint64(uint32(d)) + i*i*i) % size
}

// maxBits is what a Redis string holds after the header.
const maxBits = 1<<32 - 8*headerLen

// A bloom is a Bloom filter that may be tested while keys are added. Bit 0 is the
// top bit of word 0, which is how Redis numbers the bits of a string.
type bloom struct {
	words  []atomic.Uint64
	hashes uint64
	set    atomic.Uint64
}

func newBloom(size, hashes uint64) *bloom {
	return &bloom{words: make([]atomic.Uint64, size/64), hashes: hashes}
}

// sizedFor returns the smallest filter that has the rate when it holds that many keys.
func sizedFor(keys int, rate float64) (*bloom, error) {
	size := math.Ceil(-float64(keys)*math.Log(rate)/(math.Ln2*math.Ln2)/64) * 64
	if size > maxBits {
		return nil, fmt.Errorf("room for %d keys at a rate of %v takes more than 512 MiB", keys, rate)
	}
	return newBloom(uint64(size), uint64(max(math.Round(-math.Log2(rate)), 1))), nil
}

func (b *bloom) size() uint64 { return uint64(len(b.words)) * 64 }
func (b *bloom) bytes() int   { return len(b.words) * 8 }

func (b *bloom) bit(d digest, i uint64) (word *atomic.Uint64, mask uint64) {
	p := d.position(i, b.size())
	return &b.words[p/64], 1 << (63 - p%64)
}

func (b *bloom) add(d digest) {
	var added uint64
	for i := range b.hashes {
		if word, mask := b.bit(d, i); word.Load()&mask == 0 && word.Or(mask)&mask == 0 {
			added++
		}
	}
	b.set.Add(added)
}

func (b *bloom) has(d digest) bool {
	for i := range b.hashes {
		if word, mask := b.bit(d, i); word.Load()&mask == 0 {
			return false
		}
	}
	return true
}

// fill is the share of the bits that are set.
func (b *bloom) fill() float64 { return float64(b.set.Load()) / float64(b.size()) }

func (b *bloom) falsePositiveRate() float64 { return math.Pow(b.fill(), float64(b.hashes)) }

// chunk returns up to n bytes from an offset. Both are multiples of eight.
func (b *bloom) chunk(offset, n int) []byte {
	data := make([]byte, 0, n)
	for i := offset / 8; i < min((offset+n)/8, len(b.words)); i++ {
		data = binary.BigEndian.AppendUint64(data, b.words[i].Load())
	}
	return data
}

// setChunk is the inverse of chunk, for a part that is still empty.
func (b *bloom) setChunk(offset int, data []byte) {
	set := 0
	for i := 0; i < len(data); i += 8 {
		word := binary.BigEndian.Uint64(data[i:])
		b.words[(offset+i)/8].Store(word)
		set += bits.OnesCount64(word)
	}
	b.set.Add(uint64(set))
}

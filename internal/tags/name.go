package tags

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/zeebo/xxh3"
)

// The limits on tags.
const (
	MaxLen      = 256  // bytes
	maxPerEntry = 1024 // distinct ones, with those that it inherits
)

// A digest stands for a tag outside the entries, so that a long one costs no more than a short
// one. Two tags with one digest only invalidate each other.
type digest uint64

func digestOf(name string) digest { return digest(xxh3.HashString(name)) }

const idLength = 16

func (d digest) id() string { return fmt.Sprintf("%016x", uint64(d)) }

// Check says what is wrong with a tag, if anything.
func Check(name string) error {
	const shown = 32
	switch {
	case name == "":
		return errors.New("a tag is empty")
	case len(name) > MaxLen:
		return fmt.Errorf("the tag that begins with %q has %d bytes, and the limit is %d", name[:shown], len(name), MaxLen)
	}
	return nil
}

// IDs returns the id of each valid tag, and what is wrong with the first that is not.
func IDs(names []string) (ids []string, invalid error) {
	ids = make([]string, 0, len(names))
	for _, name := range names {
		if err := Check(name); err == nil {
			ids = append(ids, digestOf(name).id())
		} else if invalid == nil {
			invalid = err
		}
	}
	return ids, invalid
}

// IDOf returns the id that an item begins with.
func IDOf(item string) string { return item[:min(len(item), idLength)] }

func parseItem(item string) (_ digest, number int64, ok bool) {
	d, err := strconv.ParseUint(IDOf(item), 16, 64)
	if len(item) > idLength {
		number, _ = strconv.ParseInt(item[idLength:], 10, 64) // a damaged one counts as none
	}
	return digest(d), number, err == nil
}

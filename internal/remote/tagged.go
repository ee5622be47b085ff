package remote

// A value with tags has them before its own bytes:
//
//	generation tagGeneration number count length:tag length:tag ... value
//
// Its header gives 0 as the generation. A process that knows no tags so takes it for a value
// from before an InvalidateAll, which it neither serves nor complains of.

import (
	"strconv"
	"strings"
	"unsafe"

	"github.com/levee/levee/internal/tags"
)

// taggedSuffix ends the version under which a cache with Config.Tags stores its values. A
// process without that setting stores values that no tag reaches, and the two must not mix.
const taggedSuffix = "+tags"

// Tagging is what a record says of its value's tags.
type Tagging struct {
	Names []string
	Stamp tags.Stamp
}

// withTags returns v as it is stored with the given tags.
func withTags(v Value, set *tags.Set) Value {
	b, stamp := make([]byte, 0, set.Bytes()+len(v.Data)), set.Stamp()
	for _, n := range [...]int64{v.Generation, stamp.Generation, stamp.Number, int64(len(set.Names()))} {
		b = append(strconv.AppendInt(b, n, 10), ' ')
	}
	for _, name := range set.Names() {
		b = append(strconv.AppendInt(b, int64(len(name)), 10), ':')
		b = append(append(b, name...), ' ')
	}
	v.Generation, v.Tagged, v.Data = 0, true, append(b, v.Data...)
	return v
}

// cutTags is the inverse of withTags. It leaves a value without tags as it is.
func cutTags(v Value) (Value, Tagging, error) {
	if !v.Tagged {
		return v, Tagging{}, nil
	}
	rest, ok := unsafe.String(unsafe.SliceData(v.Data), len(v.Data)), true
	var n [4]int64
	for i := 0; ok && i < len(n); i++ {
		n[i], rest, ok = cutNumber(rest)
	}
	if !ok || n[3] > int64(len(rest)) {
		return v, Tagging{}, errUnreadable
	}
	found := Tagging{Names: make([]string, n[3]), Stamp: tags.Stamp{Generation: n[1], Number: n[2]}}
	for i := range found.Names {
		digits, after, _ := strings.Cut(rest, ":")
		length, err := strconv.Atoi(digits)
		if err != nil || length < 0 || length >= len(after) {
			return v, Tagging{}, errUnreadable
		}
		// The copy lets go of the value's bytes, which a codec may also change.
		found.Names[i], rest = strings.Clone(after[:length]), after[length+1:]
	}
	v.Generation, v.Data = n[0], v.Data[len(v.Data)-len(rest):]
	return v, found, nil
}

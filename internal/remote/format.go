package remote

import (
	"errors"
	"hash/crc32"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/levee/levee/internal/clock"
)

// MaxValue is the most bytes that an encoded value may have.
const MaxValue = 8 << 20

// errUnreadable marks a record that is damaged, or was not written by levee.
var errUnreadable = errors.New("unreadable record")

const formatVersion = "1"

// A Value is one version's content of a record, with its times on our clock.
type Value struct {
	Generation int64
	Born       clock.Instant // its load began
	Fresh      clock.Instant // it is fresh until then
	Keep       clock.Instant // Redis keeps it until then, as a stale copy
	TTL        time.Duration // what it was given, and what a slide gives again
	Absent     bool          // a cached not-found
	Lagging    bool          // loaded so soon after a write that a replica may have answered
	Tagged     bool          // Data begins with the tags; see tagged.go
	Data       []byte
}

const (
	flagAbsent = 1 << iota
	flagLagging
	flagTagged
)

// header renders all but v.Data, as decimal fields that Lua can read:
//
//	version generation fresh keep born ttl flags checksum
//
// The checksum covers the fields before it and the data. With the time of birth
// it also makes a header unique to its fill, which slides and leases rely on.
func header(v Value, a clock.Anchor) []byte {
	var flags int64
	if v.Absent {
		flags |= flagAbsent
	}
	if v.Lagging {
		flags |= flagLagging
	}
	if v.Tagged {
		flags |= flagTagged
	}
	b := append(make([]byte, 0, 112), formatVersion...)
	for _, n := range [...]int64{
		v.Generation, int64(a.Stamp(v.Fresh)), int64(a.Stamp(v.Keep)), int64(a.Stamp(v.Born)),
		min(v.TTL.Microseconds(), int64(clock.NeverStamp)), flags,
	} {
		b = strconv.AppendInt(append(b, ' '), n, 10)
	}
	sum := checksum(b, v.Data)
	return strconv.AppendUint(append(b, ' '), uint64(sum), 10)
}

// parse is the inverse of header. The value's Data shares the memory of data. go-redis
// reads each string into a buffer of its own, and gives that to its callers in the same way.
func parse(head, data string, a clock.Anchor) (Value, error) {
	rest, ok := strings.CutPrefix(head, formatVersion+" ")
	var n [7]int64
	for i := 0; ok && i < len(n); i++ {
		n[i], rest, ok = cutNumber(rest)
	}
	if !ok || rest != "" {
		return Value{}, errUnreadable
	}
	v := Value{Data: bytesOf(data)}
	if n[6] != int64(checksum(bytesOf(head[:strings.LastIndexByte(head, ' ')]), v.Data)) {
		return Value{}, errUnreadable
	}
	v.Generation = n[0]
	v.Fresh, v.Keep, v.Born = a.Instant(clock.Stamp(n[1])), a.Instant(clock.Stamp(n[2])), a.Instant(clock.Stamp(n[3]))
	if v.TTL = clock.Forever; n[4] < int64(clock.NeverStamp) {
		v.TTL = time.Duration(n[4]) * time.Microsecond
	}
	v.Absent, v.Lagging, v.Tagged = n[5]&flagAbsent != 0, n[5]&flagLagging != 0, n[5]&flagTagged != 0
	return v, nil
}

// cutNumber reads a decimal number, and the space after it if there is one. Every hit
// parses seven of them, and strconv takes three times as long.
func cutNumber(s string) (n int64, rest string, ok bool) {
	const maxDigits = 18 // so that it cannot overflow
	digits := 0
	for ; digits < len(s) && s[digits] != ' '; digits++ {
		digit := s[digits] - '0'
		if digit > 9 || digits == maxDigits {
			return 0, "", false
		}
		n = 10*n + int64(digit)
	}
	return n, s[min(digits+1, len(s)):], digits > 0
}

func bytesOf(s string) []byte {
	if s == "" {
		return []byte{} // an empty value must not come back as a nil one
	}
	return unsafe.Slice(unsafe.StringData(s), len(s))
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(head, data []byte) uint32 {
	return crc32.Update(crc32.Checksum(head, castagnoli), castagnoli, data)
}

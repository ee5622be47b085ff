package feed

import (
	"encoding/hex"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A Column is the definition of a wanted column.
type Column struct {
	Name string // as the database spells it
	Type Type
	// Size is the length of a Padded column or of MySQL's BINARY, and the digits after the
	// point of a Number or a time.
	Size int
	// IgnoresCase is set if the database finds a row by other spellings than its own.
	IgnoresCase bool
}

// A Type is a family of column types whose values have the same form as text.
type Type uint8

// The types, and the form of their values in a [Row].
const (
	Text       Type = iota // as the database prints it
	Padded                 // without trailing spaces
	Integer                // in decimal, without leading zeros
	Number                 // the same, with the digits after the point that the database prints
	Bool                   // true or false
	Bytes                  // the bytes themselves
	UUID                   // in lower case, with hyphens
	Date                   // 2006-01-02
	WallClock              // RFC 3339, as if the time were in UTC
	Instant                // RFC 3339, in UTC
	StoredTime             // as SQLite has stored it, which is the only text that finds the row
)

var leadingZeros = regexp.MustCompile(`^0+([0-9])`)

// Text returns the form that a value has in a Row, whichever source has printed it.
// What it cannot parse, such as a zero date, stays as it is.
func (c Column) Text(printed string) string {
	switch c.Type {
	case Padded:
		return strings.TrimRight(printed, " ")
	case Integer, Number:
		if strings.HasPrefix(printed, "0") { // as with ZEROFILL
			return leadingZeros.ReplaceAllString(printed, "$1")
		}
	case Bool:
		if b, err := strconv.ParseBool(printed); err == nil {
			return strconv.FormatBool(b)
		}
	case Bytes:
		if digits, ok := strings.CutPrefix(printed, `\x`); ok {
			if raw, err := hex.DecodeString(digits); err == nil {
				return string(raw)
			}
		}
	case UUID:
		return strings.ToLower(printed)
	case WallClock, Instant:
		if t, ok := ParseTime(printed); ok {
			return t.Format(time.RFC3339Nano)
		}
	}
	return printed
}

// Each layout also takes a fraction of a second.
var timeLayouts = []string{
	time.RFC3339, "2006-01-02T15:04:05", time.DateTime, "2006-01-02 15:04:05Z07", "2006-01-02 15:04:05Z07:00",
	"2006-01-02 15:04:05 -0700 MST", time.DateOnly,
}

// ParseTime reads a date or a time as databases and their drivers print it. One without a zone is in UTC.
func ParseTime(text string) (_ time.Time, ok bool) {
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t.UTC(), true
		}
	}
	return time.Time{}, false
}

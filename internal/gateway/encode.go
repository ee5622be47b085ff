package gateway

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/levee/levee"
)

const (
	// jsonFormat is part of every cache's version. Raise it when this file's output changes.
	jsonFormat = 1
	// maxValueBytes is the most that the library puts in Redis.
	maxValueBytes = 8 << 20
)

// A form settles what a driver's value leaves open, such as whether bytes are text.
type form uint8

const (
	asText form = iota
	asNumber
	asFloat32
	asJSON
	asBytes
	asDate
	asWallClock // a time without a zone
	asInstant
)

// encodeRows returns the body of an answer: the one row as an object, or all rows
// as an array. The cache holds these bytes, so a hit encodes nothing.
func encodeRows(rows *sql.Rows, d dialect, many bool) ([]byte, error) {
	columns, err := rows.ColumnTypes()
	if err != nil {
		return nil, err
	}
	n := len(columns)
	names, forms, values, targets := make([]string, n), make([]form, n), make([]any, n), make([]any, n)
	for i, column := range columns {
		name, _ := json.Marshal(column.Name())
		if slices.Contains(names, string(name)) {
			return nil, fmt.Errorf("%w: two columns are named %s; rename one with AS", errUnusable, name)
		}
		names[i], forms[i], targets[i] = string(name), d.form(column.DatabaseTypeName()), &values[i]
	}

	var body []byte
	for rows.Next() {
		if body != nil && !many {
			return nil, fmt.Errorf("%w: the query returned several rows; narrow it, or set rows: many", errUnusable)
		}
		if body != nil {
			body = append(body, ',')
		}
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		body = append(body, '{')
		for i, value := range values {
			value = exact(value, forms[i])
			if text, ok := value.(string); ok && !utf8.ValidString(text) { // JSON would change it
				return nil, fmt.Errorf("%w: column %s is not UTF-8; cast it to a binary type", errUnusable, names[i])
			}
			encoded, err := json.Marshal(value)
			if err != nil {
				return nil, fmt.Errorf("%w: column %s: %w", errUnusable, names[i], err)
			}
			if i > 0 {
				body = append(body, ',')
			}
			body = fmt.Appendf(body, "%s:%s", names[i], encoded)
		}
		if body = append(body, '}'); len(body) > maxValueBytes {
			return nil, fmt.Errorf("%w: its JSON is longer than %d bytes", errUnusable, maxValueBytes)
		}
	}
	switch {
	case rows.Err() != nil:
		return nil, rows.Err()
	case body == nil:
		return nil, levee.ErrNotFound
	case many:
		return slices.Concat([]byte("["), body, []byte("]\n")), nil
	}
	return slices.Concat(body, []byte("\n")), nil
}

// exact returns what encoding/json writes without losing any of a driver's value.
func exact(value any, f form) any {
	switch v := value.(type) {
	case []byte:
		if f == asBytes {
			return append([]byte{}, v...) // nil would be null
		}
		return exactText(string(v), f)
	case string:
		return exactText(v, f)
	case float64:
		switch {
		case math.IsNaN(v):
			return "NaN"
		case math.IsInf(v, 1):
			return "Infinity"
		case math.IsInf(v, -1):
			return "-Infinity"
		case f == asFloat32:
			return float32(v)
		}
	case time.Time:
		switch v = v.UTC(); {
		case f == asDate && v.Equal(v.Truncate(24*time.Hour)):
			return v.Format(time.DateOnly)
		case f == asWallClock:
			return v.Format("2006-01-02T15:04:05.999999999")
		}
		return v.Format(time.RFC3339Nano)
	}
	return value
}

// decimal leaves out the zeros of ZEROFILL, which JSON forbids.
var decimal = regexp.MustCompile(`^(-?)0*([0-9]+(?:\.[0-9]+)?)$`)

func exactText(text string, f form) any {
	switch f {
	case asNumber:
		if m := decimal.FindStringSubmatch(text); m != nil { // or else it is NaN or infinite
			return json.Number(m[1] + m[2])
		}
	case asJSON:
		return json.RawMessage(text)
	case asWallClock:
		return strings.Replace(text, " ", "T", 1)
	case asInstant:
		return strings.Replace(text, " ", "T", 1) + "Z"
	}
	return text
}

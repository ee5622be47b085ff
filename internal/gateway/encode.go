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

// A rowReader holds one row of a result at a time.
type rowReader struct {
	rows    *sql.Rows
	names   []string
	quoted  [][]byte // the names as JSON
	forms   []form
	types   []string
	values  []any
	targets []any
}

func newRowReader(rows *sql.Rows, d dialect) (*rowReader, error) {
	columns, err := rows.ColumnTypes()
	if err != nil {
		return nil, err
	}
	r := &rowReader{rows: rows}
	r.values, r.targets = scanTargets(len(columns))
	for _, column := range columns {
		quoted, _ := json.Marshal(column.Name())
		if slices.Contains(r.names, column.Name()) {
			return nil, fmt.Errorf("%w: two columns are named %s; rename one with AS", errUnusable, quoted)
		}
		r.names, r.quoted = append(r.names, column.Name()), append(r.quoted, quoted)
		r.forms, r.types = append(r.forms, d.form(column.DatabaseTypeName())), append(r.types, column.DatabaseTypeName())
	}
	return r, nil
}

// isPadded is true of PostgreSQL's char(n), whose trailing spaces are no part of its value.
func isPadded(typeName string) bool { return typeName == "BPCHAR" }

// scanTargets returns the arguments for Scan, and where it puts the driver's values.
func scanTargets(columns int) (values, targets []any) {
	values, targets = make([]any, columns), make([]any, columns)
	for i := range values {
		targets[i] = &values[i]
	}
	return values, targets
}

func (r *rowReader) scan() error { return r.rows.Scan(r.targets...) }

// shown returns a driver's value as an answer shows it, without quotes. NULL is empty.
func shown(value any, f form) string {
	value = exact(value, f)
	if text, ok := value.(string); ok {
		return text
	}
	encoded, _ := json.Marshal(value) // what fails has no spelling
	text, _ := textOfJSON(encoded)
	return text
}

// A body gathers the rows of one answer: an object, or with many an array.
type body struct {
	many bool
	rows int
	text []byte
}

// add appends r's row, without the columns that leftOut marks. That may be nil.
func (b *body) add(r *rowReader, leftOut []bool) error {
	if b.rows++; b.rows > 1 {
		if !b.many {
			return fmt.Errorf("%w: the query returned several rows; narrow it, or set rows: many", errUnusable)
		}
		b.text = append(b.text, ',')
	}
	b.text = append(b.text, '{')
	separator := ""
	for i, value := range r.values {
		if leftOut != nil && leftOut[i] {
			continue
		}
		value = exact(value, r.forms[i])
		if text, ok := value.(string); ok && !utf8.ValidString(text) { // JSON would change it
			return fmt.Errorf("%w: column %s is not UTF-8; cast it to a binary type", errUnusable, r.quoted[i])
		}
		encoded, err := json.Marshal(value)
		if err != nil {
			return fmt.Errorf("%w: column %s: %w", errUnusable, r.quoted[i], err)
		}
		b.text, separator = fmt.Appendf(b.text, "%s%s:%s", separator, r.quoted[i], encoded), ","
	}
	if b.text = append(b.text, '}'); len(b.text) > maxValueBytes {
		return fmt.Errorf("%w: its JSON is longer than %d bytes", errUnusable, maxValueBytes)
	}
	return nil
}

func (b *body) value() (value, error) {
	switch {
	case b.rows == 0:
		return value{}, levee.ErrNotFound
	case b.many:
		return newValue(slices.Concat([]byte("["), b.text, []byte("]\n"))), nil
	}
	return newValue(slices.Concat(b.text, []byte("\n"))), nil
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

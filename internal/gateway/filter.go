package gateway

// This file lists a cache's keys for its filter. A filter compares text, and a database compares
// values, so each value is listed in every spelling that a client is likely to use. One too many
// costs a few bits, and one too few hides a row.

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"
)

// keys is the cache's Filter.Keys. A server goes on with a statement whose context has ended.
// So a scan that the library gives up keeps its permit to its end, unless the gateway closes.
func (l loader) keys(context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		wanted := true
		if err := l.scanKeys(func(key string) { wanted = wanted && yield(key, nil) }); err != nil && wanted {
			yield("", l.src.hide(err))
		}
	}
}

func (l loader) scanKeys(visit func(key string)) error {
	query, parts := l.keysQuery, len(l.key.parts)
	withStoredText := len(l.keysShape.columns) == parts && l.driverLosesText()
	if withStoredText {
		query = besideStoredText(query, l.keysShape.columns)
	}
	return l.db.scan(l.running, query, func(rows *sql.Rows) error {
		columns, err := rows.ColumnTypes()
		if err != nil {
			return err
		}
		if !withStoredText && len(columns) != parts {
			return fmt.Errorf("filter.query has %d columns; it must have %d, one for each part of the key", len(columns), parts)
		}
		values, targets := scanTargets(len(columns))
		for choices := make([][]string, parts); rows.Next(); {
			if err := rows.Scan(targets...); err != nil {
				return err
			}
			clear(choices)
			for i, v := range values {
				name := columns[i].DatabaseTypeName()
				choices[i%parts] = append(choices[i%parts], spellingsOf(v, name, l.db.dialect.form(name))...)
			}
			l.key.visitKeys(choices, nil, visit)
		}
		return rows.Err()
	})
}

// driverLosesText reports whether the driver may turn a key into a value that no longer shows how
// the database spells it. SQLite finds a date only by the very text that it has stored, and
// MySQL pads a float with a fixed scale, and an integer with ZEROFILL, which is always unsigned.
func (l loader) driverLosesText() bool {
	_, isSQLite := l.db.dialect.(sqliteDialect)
	return isSQLite || slices.ContainsFunc(l.keysShape.types, func(name string) bool {
		return strings.HasPrefix(name, "UNSIGNED") || name == "FLOAT" || name == "DOUBLE"
	})
}

// besideStoredText has a query give each of its columns again, as text.
func besideStoredText(query string, columns []string) string {
	selected := "listed.*"
	for _, name := range columns {
		selected += ", CAST(listed.`" + strings.ReplaceAll(name, "`", "``") + "` AS CHAR)"
	}
	return "SELECT " + selected + " FROM " + subquery(query) + " AS listed"
}

// spellingsOf returns a driver's value as an answer shows it, as database/sql makes a string
// of it, and as databases print it. NULL has no spelling.
func spellingsOf(v any, typeName string, f form) []string {
	var plain sql.NullString
	if plain.Scan(v) != nil || !plain.Valid {
		return nil
	}
	spellings := []string{shown(v, f), plain.String}
	switch v := v.(type) {
	case time.Time:
		const layout = "2006-01-02 15:04:05.999999999"
		if v = v.UTC(); f != asDate {
			spellings = append(spellings, v.Format(layout))
		}
		if typeName == "TIMESTAMPTZ" {
			spellings = append(spellings, v.Format(layout)+"+00")
		}
	case float64:
		if text := strconv.FormatFloat(v, 'f', -1, 64); !strings.Contains(text, ".") {
			spellings = append(spellings, text, text+".0")
		}
	case float32:
		if text := strconv.FormatFloat(float64(v), 'f', -1, 32); !strings.Contains(text, ".") {
			spellings = append(spellings, text, text+".0")
		}
	case bool:
		spellings = append(spellings, plain.String[:1])
	}
	switch {
	case isPadded(typeName):
		spellings = append(spellings, strings.TrimRight(plain.String, " "))
	case typeName == "BYTEA":
		spellings = append(spellings, fmt.Sprintf(`\x%x`, plain.String))
	case typeName == "BIT" && f == asBytes:
		spellings = append(spellings, new(big.Int).SetBytes([]byte(plain.String)).String())
	case typeName == "UUID":
		spellings = append(spellings, strings.ToUpper(plain.String))
	case f == asNumber: // with ZEROFILL, or a fixed scale
		spellings = append(spellings, withoutZeros(plain.String))
	case f == asWallClock || f == asInstant: // MySQL gives every digit of a column's precision
		short := withoutEmptyFraction(plain.String)
		spellings = append(spellings, short, strings.Replace(short, " ", "T", 1), shown(short, f))
	}
	return spellings
}

func withoutZeros(number string) string {
	if m := decimal.FindStringSubmatch(number); m != nil {
		return withoutEmptyFraction(m[1] + m[2])
	}
	return number
}

func withoutEmptyFraction(text string) string {
	if !strings.Contains(text, ".") {
		return text
	}
	return strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
}

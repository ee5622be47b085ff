package keys

// This file makes a key from the columns of a row.

import (
	"encoding"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/levee/levee/internal/feed"
)

// Parts returns how many values make a key.
func (c *Codec[K]) Parts() int { return len(c.parts) }

// FromColumns returns the key whose parts are the given values of the columns. It reports false
// if a value is out of its part's range, as no reader can ask for that row.
func (c *Codec[K]) FromColumns(columns []feed.Column, values []string) (key K, ok bool, _ error) {
	for i, p := range c.parts {
		v := p.in(reflect.ValueOf(&key).Elem())
		switch err := p.setFromColumn(v, columns[i].Type, values[i]); {
		case errors.Is(err, strconv.ErrRange):
			return key, false, nil
		case err != nil: // it may quote the value
			return key, false, fmt.Errorf("a value of column %s is no %s", columns[i].Name, v.Type())
		}
	}
	return key, true, nil
}

func (p part) setFromColumn(v reflect.Value, column feed.Type, text string) error {
	switch p.kind {
	case asInt, asUint:
		if whole, fraction, ok := strings.Cut(text, "."); ok && strings.Trim(fraction, "0") == "" {
			text = whole
		}
		if p.kind == asUint && strings.HasPrefix(text, "-") {
			return strconv.ErrRange
		}
	case asBytes:
		if column == feed.Bytes {
			text = hex.EncodeToString([]byte(text))
		}
		text = strings.ReplaceAll(text, "-", "") // as in a UUID
	case asText:
		return p.setTextual(v, column, text)
	}
	return p.set(v, text)
}

// setTextual is for a type with UnmarshalText, whose text need not be the column's: a UUID may be
// stored as 16 bytes, and a time.Time as a date.
func (p part) setTextual(v reflect.Value, column feed.Type, text string) error {
	switch target := v.Addr().Interface().(type) {
	case *time.Time:
		var ok bool
		if *target, ok = feed.ParseTime(text); !ok {
			return strconv.ErrSyntax
		}
		return nil
	case encoding.BinaryUnmarshaler:
		if column == feed.Bytes && target.UnmarshalBinary([]byte(text)) == nil {
			return nil
		}
	}
	return p.set(v, text)
}

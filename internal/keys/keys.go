// Package keys turns cache keys into text and back.
//
// The text is part of the stored format. A string is itself, an integer is in
// decimal, and any other type is what its MarshalText gives. Without that, a bool is
// true or false, a byte array is in hexadecimal, and a struct is its
// fields in order, joined by ':', with '\' before each ':' or '\' inside one.
package keys

import (
	"encoding"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
)

// MaxLen is the most bytes that a key's text may have.
const MaxLen = 1024

// A Codec encodes keys of type K. Two keys never share a text.
type Codec[K comparable] struct {
	parts   []part
	isPlain bool // K is not a struct of parts, so nothing is escaped
	hasText bool
}

// A part is a field of K, or K itself, that has a text of its own.
type part struct {
	index []int
	kind  kind
}

type kind uint8

const (
	asString kind = iota
	asInt
	asUint
	asText
	asBool
	asBytes
)

type textual interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

// For returns the codec of K, or says why K cannot be a key.
func For[K comparable]() (*Codec[K], error) {
	t := reflect.TypeFor[K]()
	parts, err := partsOf(t, t.String(), nil)
	if err != nil {
		return nil, err
	}
	return &Codec[K]{
		parts:   parts,
		isPlain: len(parts) == 1 && len(parts[0].index) == 0,
		hasText: slices.ContainsFunc(parts, func(p part) bool { return p.kind == asText }),
	}, nil
}

func partsOf(t reflect.Type, name string, index []int) ([]part, error) {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return []part{{index, asString}}, nil
	case zero.CanInt():
		return []part{{index, asInt}}, nil
	case zero.CanUint():
		return []part{{index, asUint}}, nil
	case isTextual(t):
		return []part{{index, asText}}, nil
	case t.Kind() == reflect.Bool:
		return []part{{index, asBool}}, nil
	case t.Kind() == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		return []part{{index, asBytes}}, nil
	case t.Kind() != reflect.Struct:
		return nil, fmt.Errorf("%s is not a string, an integer, a bool, a byte array, a value with MarshalText and UnmarshalText, or a struct of those", name)
	}
	var parts []part
	for field := range t.Fields() {
		if !field.IsExported() {
			return nil, fmt.Errorf("%s.%s is not exported", name, field.Name)
		}
		inner, err := partsOf(field.Type, name+"."+field.Name, slices.Concat(index, field.Index))
		if err != nil {
			return nil, err
		}
		parts = append(parts, inner...)
	}
	return parts, nil
}

// isTextual leaves out a struct that may have its methods from an embedded
// field, since their text would say nothing of its other fields.
func isTextual(t reflect.Type) bool {
	implements := func(t reflect.Type) bool { return reflect.PointerTo(t).Implements(reflect.TypeFor[textual]()) }
	if t.Kind() == reflect.Struct && t.NumField() > 1 {
		for field := range t.Fields() {
			if field.Anonymous && field.IsExported() && implements(field.Type) {
				return false
			}
		}
	}
	return implements(t)
}

// Encode returns the text of key.
func (c *Codec[K]) Encode(key K) (string, error) {
	var buf [64]byte
	text, err := c.Append(buf[:0], key)
	return string(text), err
}

// Append appends the text of key to an empty buffer. It allocates only for keys
// that have a MarshalText or outgrow the buffer.
func (c *Codec[K]) Append(buf []byte, key K) ([]byte, error) {
	for i, p := range c.parts {
		if i > 0 {
			buf = append(buf, ':')
		}
		switch v := p.in(reflect.ValueOf(&key).Elem()); p.kind {
		case asString:
			buf = c.appendPart(buf, v.String())
		case asInt:
			buf = strconv.AppendInt(buf, v.Int(), 10)
		case asUint:
			buf = strconv.AppendUint(buf, v.Uint(), 10)
		case asBool:
			buf = strconv.AppendBool(buf, v.Bool())
		case asBytes:
			for i := range v.Len() { // v.Bytes would move the key to the heap
				buf = hex.AppendEncode(buf, []byte{byte(v.Index(i).Uint())})
			}
		case asText:
			text, err := marshal(key, p)
			if err != nil {
				return nil, err
			}
			buf = c.appendPart(buf, string(text))
		}
	}
	if len(buf) > MaxLen {
		return nil, errTooLong
	}
	// Other processes find their copies of a written key by decoding its text.
	// A key that does not come back equal could never be invalidated there.
	if c.hasText {
		if back, err := c.Decode(string(buf)); err != nil || back != key {
			return nil, errors.New("UnmarshalText does not give back an equal key (a time.Time must be in UTC)")
		}
	}
	return buf, nil
}

var errTooLong = fmt.Errorf("longer than %d bytes", MaxLen)

func (c *Codec[K]) appendPart(buf []byte, s string) []byte {
	s = s[:min(len(s), MaxLen+1)] // enough to be refused
	if c.isPlain {
		return append(buf, s...)
	}
	return appendEscaped(buf, s)
}

// Join returns the text of a struct whose fields have the given texts.
func Join(fields []string) string {
	buf := make([]byte, 0, 128)
	for i, field := range fields {
		if i > 0 {
			buf = append(buf, ':')
		}
		buf = appendEscaped(buf, field)
	}
	return string(buf)
}

func appendEscaped(buf []byte, s string) []byte {
	for i := range len(s) {
		if s[i] == ':' || s[i] == '\\' {
			buf = append(buf, '\\')
		}
		buf = append(buf, s[i])
	}
	return buf
}

// marshal takes its own copy of key, so that only this copy moves to the heap.
func marshal[K comparable](key K, p part) ([]byte, error) {
	return p.in(reflect.ValueOf(&key).Elem()).Addr().Interface().(textual).MarshalText()
}

func (p part) in(v reflect.Value) reflect.Value {
	for _, i := range p.index {
		v = v.Field(i)
	}
	return v
}

// Decode returns the key whose text is given.
func (c *Codec[K]) Decode(text string) (key K, err error) {
	if len(c.parts) == 0 {
		return key, nil
	}
	texts := []string{text}
	if !c.isPlain {
		texts = Split(text)
	}
	if len(texts) != len(c.parts) {
		return key, fmt.Errorf("%d fields where %d are expected", len(texts), len(c.parts))
	}
	for i, p := range c.parts {
		if err := p.set(p.in(reflect.ValueOf(&key).Elem()), texts[i]); err != nil {
			return key, err
		}
	}
	return key, nil
}

func (p part) set(v reflect.Value, text string) error {
	switch p.kind {
	case asString:
		v.SetString(text)
		return nil
	case asInt:
		n, err := strconv.ParseInt(text, 10, v.Type().Bits())
		v.SetInt(n)
		return err
	case asUint:
		n, err := strconv.ParseUint(text, 10, v.Type().Bits())
		v.SetUint(n)
		return err
	case asBool:
		b, err := strconv.ParseBool(text)
		v.SetBool(b)
		return err
	case asBytes:
		if len(text) != 2*v.Len() {
			return fmt.Errorf("%d digits where %d are expected", len(text), 2*v.Len())
		}
		_, err := hex.Decode(v.Bytes(), []byte(text))
		return err
	default:
		return v.Addr().Interface().(textual).UnmarshalText([]byte(text))
	}
}

// Split returns the fields of a struct's text.
func Split(text string) (fields []string) {
	var field []byte
	for i := 0; i < len(text); i++ {
		switch {
		case text[i] == ':':
			fields, field = append(fields, string(field)), field[:0]
		case text[i] == '\\' && i+1 < len(text):
			i++
			fallthrough
		default:
			field = append(field, text[i])
		}
	}
	return append(fields, string(field))
}

package codec

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/zeebo/xxh3"
)

// Shape returns a digest of t. It names records in Redis, so a later release must give the same one.
func Shape(t reflect.Type) string {
	d := description{met: map[reflect.Type]int{}}
	d.add(t)
	return fmt.Sprintf("%016x", xxh3.HashString(d.String()))
}

// A description has all of a type that an encoding could depend on. It has the name of
// a type whose methods do the encoding, and of one such as time.Duration, whose name is its unit.
type description struct {
	strings.Builder
	met map[reflect.Type]int // the types so far that could hold themselves, by number
}

func (d *description) add(t reflect.Type) {
	if number, ok := d.met[t]; ok { // which also ends a cycle
		fmt.Fprintf(d, "#%d;", number)
		return
	}
	if kind := t.Kind(); hasOwnEncoding(t) || kind != reflect.Struct && !hasElements(kind) {
		fmt.Fprintf(d, "%q", t.Name())
	}
	if t == timeType {
		return // its fields are private to a release of Go
	}
	if kind := t.Kind(); kind == reflect.Struct || t.Name() != "" && hasElements(kind) {
		d.met[t] = len(d.met)
	}
	fmt.Fprintf(d, "%s(", t.Kind())
	switch t.Kind() {
	case reflect.Array:
		fmt.Fprint(d, t.Len())
	case reflect.Map:
		d.add(t.Key())
	case reflect.Struct:
		for f := range t.Fields() {
			fmt.Fprintf(d, "%s %t %q ", f.Name, f.Anonymous, f.Tag)
			d.add(f.Type)
		}
	}
	if hasElements(t.Kind()) {
		d.add(t.Elem())
	}
	d.WriteString(")")
}

func hasElements(k reflect.Kind) bool {
	return k == reflect.Array || k == reflect.Slice || k == reflect.Map || k == reflect.Pointer
}

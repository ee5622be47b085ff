package codec

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// TestMain fixes the seed, so that every run tries the same cases. -rapid.seed overrides it.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "2000")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// Each of these types has values that JSON keeps, and most have some that it changes.
var leaves = []any{
	"", "a", "\xe9", "\ufffd", 0, int64(1<<53 + 1), float32(0.1), false, true, []byte{0xff}, json.Number(""), json.Number("1.50"),
	time.Time{}, noon, longAgo, stamped{noon, 0}, stamped{noon, 7}, public{0, "a"}, public{7, "a"}, lowered("a"), lowered("A"),
	optional{3, true}, optional{3, false}, Base{0}, Base{1}, Note{}, Note{"a"}, json.RawMessage("[1, 2]"), json.RawMessage(" 1"),
	nullable{}, nullable{1, true}, nullable{1, false}, level(0), level(1),
}

// Few names make for many clashes.
var jsonTags = []string{"", "", "", "a", "A", "F0", "ID", "-", "-,", `a\\b`, ",omitempty", ",omitzero", ",string", "a,omitempty"}

func drawType(t *rapid.T, depth int) reflect.Type {
	kind := 0
	if depth > 0 {
		kind = rapid.IntRange(0, 6).Draw(t, "kind")
	}
	switch kind {
	case 0:
		return reflect.TypeOf(rapid.SampledFrom(leaves).Draw(t, "leaf"))
	case 1:
		return reflect.PointerTo(drawType(t, depth-1))
	case 2:
		return reflect.SliceOf(drawType(t, depth-1))
	case 3:
		return reflect.MapOf(reflect.TypeOf(rapid.SampledFrom([]any{"", 0, lowered("")}).Draw(t, "key")), drawType(t, depth-1))
	}
	var fields []reflect.StructField
	if embedded := rapid.SampledFrom([]any{nil, nil, Base{}, new(Note)}).Draw(t, "embedded"); embedded != nil {
		fields = append(fields, reflect.StructField{Name: "E", Type: reflect.TypeOf(embedded), Anonymous: true})
	}
	for i := range rapid.IntRange(1, 3).Draw(t, "fields") {
		tag := `json:"` + rapid.SampledFrom(jsonTags).Draw(t, "tag") + `"`
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", i), Type: drawType(t, depth-1), Tag: reflect.StructTag(tag)})
	}
	return reflect.StructOf(fields)
}

func drawValue(t *rapid.T, of reflect.Type) reflect.Value {
	if fitting := slices.DeleteFunc(slices.Clone(leaves), func(leaf any) bool { return reflect.TypeOf(leaf) != of }); len(fitting) > 0 {
		return reflect.ValueOf(rapid.SampledFrom(fitting).Draw(t, "value"))
	}
	v := reflect.New(of).Elem()
	if of.Kind() == reflect.Struct {
		for i := range of.NumField() {
			v.Field(i).Set(drawValue(t, of.Field(i).Type))
		}
		return v
	}
	for range rapid.IntRange(0, 2).Draw(t, "length") {
		switch element := drawValue(t, of.Elem()); {
		case of.Kind() == reflect.Pointer:
			v.Set(reflect.New(of.Elem()))
			v.Elem().Set(element)
		case of.Kind() == reflect.Slice:
			v.Set(reflect.Append(v, element))
		default:
			if v.IsNil() {
				v.Set(reflect.MakeMap(of))
			}
			v.SetMapIndex(drawValue(t, of.Key()), element)
		}
	}
	return v
}

// No drawn value has anything for JSON to normalise, so reflect.DeepEqual is the judge.
func TestValueComesBackWholeOrIsRefused(t *testing.T) {
	var kept, refused int
	rapid.Check(t, func(t *rapid.T) {
		of := drawType(t, 3)
		value := addressable(drawValue(t, of))
		comesBack := func(data []byte) bool {
			back := reflect.New(of)
			return json.Unmarshal(data, back.Interface()) == nil && reflect.DeepEqual(back.Elem().Interface(), value.Interface())
		}
		plain, err := json.Marshal(value.Addr().Interface())
		if err != nil {
			t.Fatal(err)
		}
		switch data, err := checked(value, plain, riskOf(of)); {
		case err == nil && comesBack(data):
			kept++
		case err == nil:
			t.Fatalf("%#v is stored as %s", value, data)
		case comesBack(plain):
			t.Fatalf("%#v is refused, though %s has all of it: %v", value, plain, err)
		default:
			refused++
		}
	})
	if min(kept, refused) < (kept+refused)/10 {
		t.Errorf("%d values were kept and %d refused, which tests too little of one", kept, refused)
	}
}

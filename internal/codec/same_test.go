package codec

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
)

// funcs is a codec of strings whose two halves a test writes.
type funcs struct {
	marshal   func(string) (string, error)
	unmarshal func(string) string
}

func (f funcs) Marshal(v string) ([]byte, error) {
	text, err := f.marshal(v)
	return []byte(text), err
}

func (f funcs) Unmarshal(data []byte) (string, error) {
	defer clear(data) // a codec may change its input
	return f.unmarshal(string(data)), nil
}

func wantSame[V any](t *testing.T, c Codec[V], a, b V, want bool) {
	t.Helper()
	if same, err := Same(c, a, b); same != want || err != nil {
		t.Errorf("Same(%v, %v) = %v, %v; want %v", a, b, same, err, want)
	}
}

func TestSameIgnoresWhatTheCodecDoesNotKeep(t *testing.T) {
	type row struct {
		Name   string
		At     time.Time
		Raw    json.RawMessage
		hidden int
	}
	now := time.Now()
	loaded := row{"a", now, json.RawMessage(`{"a": 1}`), 7}
	decoded := row{"a", now.In(time.FixedZone("", 3600)), json.RawMessage(`{"a":1}`), 0}
	wantSame[row](t, JSON[row]{}, loaded, decoded, true)
	wantSame(t, nil, loaded, decoded, false)
	decoded.Name = "b"
	wantSame[row](t, JSON[row]{}, loaded, decoded, false)
}

func TestSameIgnoresWhichEncodingTheCodecPicks(t *testing.T) {
	calls := 0
	numbered := funcs{
		func(v string) (string, error) { calls++; return fmt.Sprint(v, "#", calls), nil },
		func(data string) string { return strings.Split(data, "#")[0] },
	}
	wantSame[string](t, numbered, "a", "a", true)
	wantSame[string](t, numbered, "a", "b", false)
}

func TestSameComparesValuesThatCannotBeStored(t *testing.T) {
	type row struct{ Name string }
	wantSame(t, Lossless[row](), row{"\xff"}, row{"\xff"}, true)
	wantSame(t, Lossless[row](), row{"\xff"}, row{"\xfe"}, false)
}

func TestSameComparesValuesThatHaveALock(t *testing.T) {
	type row struct {
		sync.Mutex
		Name string
	}
	wantSame[*row](t, JSON[*row]{}, &row{Name: "a"}, &row{Name: "a"}, true)
	wantSame[*row](t, JSON[*row]{}, &row{Name: "a"}, &row{Name: "b"}, false)
}

func TestSameSaysWhenItCannotTell(t *testing.T) {
	asIs := func(v string) (string, error) { return v, nil }
	for want, c := range map[string]funcs{
		"each time": {asIs, func(data string) string { return data + "!" }},
		"panicked":  {asIs, func(string) string { panic("no") }},
		"no room":   {func(string) (string, error) { return "", errors.New("no room") }, nil},
	} {
		if _, err := Same[string](c, "a!", "a"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want %q in it", err, want)
		}
	}
}

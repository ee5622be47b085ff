package codec

import (
	"encoding/binary"
	"errors"
	"strings"
	"testing"
)

func TestCompressedValueComesBack(t *testing.T) {
	c := Compressed[string]{Lossless[string]()}
	for _, want := range []string{"", "\xff", strings.Repeat("levee ", 10_000)} {
		data, err := c.Marshal(want)
		if err != nil || len(data) > 100 || SizerOf[string](c)(data) != len(want) {
			t.Fatalf("%d bytes become %d, %v", len(want), len(data), err)
		}
		if got, err := c.Unmarshal(data); err != nil || got != want {
			t.Errorf("%d bytes come back as %d, %v", len(want), len(got), err)
		}
	}
}

func TestCompressedRefusesWhatItCannotExpand(t *testing.T) {
	c := Compressed[[]byte]{Lossless[[]byte]()}
	if _, err := c.Marshal(make([]byte, maxExpanded+1)); !errors.Is(err, errExpandsTooFar) {
		t.Errorf("a value past the limit: %v", err)
	}
	if _, err := c.Unmarshal(binary.AppendUvarint(nil, 1<<30)); !errors.Is(err, errExpandsTooFar) {
		t.Errorf("a block that claims to be past the limit: %v", err)
	}
	for _, data := range []string{"", `{"ID":1}`} {
		if got, err := c.Unmarshal([]byte(data)); err == nil {
			t.Errorf("%q, which is not compressed, gives %q", data, got)
		}
	}
}

package drill

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

func keysOf(trace string) (keys []string, err error) {
	err = eachKey(strings.NewReader(trace), "trace", func(key []byte) error {
		keys = append(keys, string(key))
		return nil
	})
	return keys, err
}

func TestFormOfATraceChangesNoKey(t *testing.T) {
	for name, trace := range map[string]string{
		"plain":           "a\né\na\n",
		"CRLF":            "a\r\né\r\na\r\n",
		"BOM":             "\ufeffa\né\na\n",
		"UTF-16":          "\xff\xfea\x00\n\x00\xe9\x00\n\x00a\x00",
		"no last newline": "a\né\na",
		"blank lines":     "\n\na\n \t\r\né\na\n\n",
		"padding":         " a\né\t\na \n",
	} {
		if got, err := keysOf(trace); err != nil || !slices.Equal(got, []string{"a", "é", "a"}) {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestBadTraceIsRefusedWithItsLine(t *testing.T) {
	longest := strings.Repeat("k", 1024)
	for trace, want := range map[string]string{
		longest + "\r\n\n" + longest + "k\n": "trace, line 3: longer than",
		"a\nb\x00\n":                         "trace, line 2: a NUL or CR",
		"a\rb\r":                             "trace, line 1: a NUL or CR",
		"\ufeff\r\n":                         "trace has no keys",
		"":                                   "trace has no keys",
	} {
		if _, err := keysOf(trace); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %q", trace, err, want)
		}
	}
}

func TestHugeLineIsRefusedWithoutReadingIt(t *testing.T) {
	trace := bytes.NewReader(append([]byte("a\n"), bytes.Repeat([]byte("k"), 1<<20)...))
	err := eachKey(trace, "trace", func([]byte) error { return nil })
	if read := int(trace.Size()) - trace.Len(); err == nil || !strings.Contains(err.Error(), "line 2") || read > 16<<10 {
		t.Errorf("got %v after %d bytes", err, read)
	}
}

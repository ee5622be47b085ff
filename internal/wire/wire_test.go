package wire_test

import (
	"strings"
	"testing"

	"github.com/levee/levee/internal/wire"
)

var awkward = []string{"", "a", "a b", "a+b", "a:b", "a%3Ab", "b:a", "{a}", " \n\x00\xff "}

func TestMessageComesBackWhateverItsNameAndBody(t *testing.T) {
	names := wire.NewNames("app", 0)
	for _, name := range awkward {
		for _, body := range awkward {
			text := names.Cache(name).Message(wire.Written, body)
			want := wire.Message{Kind: wire.Written, Sender: names.Process, Name: wire.Escape(name), Body: body}
			if got, ok := wire.Parse(text); !ok || got != want {
				t.Errorf("%q parses as %q, %v", text, got, ok)
			}
		}
	}
}

func TestForeignMessageIsRefused(t *testing.T) {
	for _, text := range []string{"", "hello", "1 w sender name", "2 w sender name body"} {
		if m, ok := wire.Parse(text); ok {
			t.Errorf("%q parses as %q", text, m)
		}
	}
}

func TestTwoCachesNeverShareARecord(t *testing.T) {
	names, seen := wire.NewNames("app", 0), map[string]bool{}
	for _, name := range awkward {
		if escaped := wire.Escape(name); strings.ContainsAny(escaped, ": {}") {
			t.Errorf("%q is escaped as %q", name, escaped)
		}
		for _, id := range awkward {
			key := names.Cache(name).Record(id)
			if seen[key] {
				t.Errorf("%q names two records", key)
			}
			seen[key] = true
		}
	}
}

func TestDatabasesDoNotShareAChannel(t *testing.T) {
	if a, b := wire.NewNames("app", 0), wire.NewNames("app", 1); a.Channel == b.Channel {
		t.Errorf("both use %q", a.Channel)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"", "1    ", "1 w sender name a body", "2 w sender name body"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if m, ok := wire.Parse(text); ok && m.String() != text {
			t.Errorf("%q came back as %q", text, m.String())
		}
	})
}

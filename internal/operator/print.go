package operator

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/levee/levee/internal/clock"
)

// A span is a duration. In JSON it is in seconds, and null if it never ends.
type span time.Duration

func (s span) MarshalJSON() ([]byte, error) {
	if s == span(clock.Forever) {
		return []byte("null"), nil
	}
	return json.Marshal(float64(time.Duration(s).Microseconds()) / 1e6)
}

func (s span) String() string {
	switch d := time.Duration(s); {
	case d == clock.Forever:
		return "forever"
	case d >= time.Minute:
		return d.Round(time.Second).String()
	default:
		return d.Round(time.Millisecond).String()
	}
}

// WriteText prints the report for a person.
func (r *Report) WriteText(w io.Writer) error {
	var b strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&b, "%-15s %s\n", label, fmt.Sprintf(format, args...))
	}
	line("cache", "%s", safe(r.Cache))
	line("key", "%s", safe(r.Key))
	line("redis key", "%s", safe(r.RedisKey))
	if l := r.Lease; l == nil {
		line("lease", "none")
	} else {
		line("lease", "%s, %v left, %s (token %s)", l.State, l.Left, either(l.Waiters, "with waiters", "no waiters"), safe(l.Token))
	}
	if r.LagLeft > 0 {
		line("replica lag", "%v left", r.LagLeft)
	}
	for _, damage := range r.Damage {
		line("damage", "%s", damage)
	}
	if len(r.Versions) == 0 {
		b.WriteString("\nRedis has no value for this key.\n")
	}
	for _, v := range r.Versions {
		b.WriteString("\n")
		line("version", "%s", either(v.Name == "", "(default)", safe(v.Name)))
		line("  state", "%s", v.State)
		if v.header == nil {
			line("  damage", "%s", v.Damage)
		} else {
			if v.TagsReason != "" {
				line("  reason", "%s", safe(v.TagsReason))
			}
			line("  age", "%v", v.Age)
			line("  ttl", "%s", leftOf(v.TTLLeft, v.TTL))
			line("  stale window", "%s", leftOf(v.StaleLeft, v.StaleWindow))
			line("  not found", "%s", either(v.NotFound, "yes", "no"))
			line("  generation", "%s", either(v.Current, "current", either(r.Generation == 0, "unknown", "outdated")))
			if v.Lagging {
				line("  lagging", "yes, it was loaded within the replica lag of a write")
			}
			for _, tag := range v.Tags { // the quotes keep a tag's own text apart from the mark
				line("  tag", "%q%s", tag.Name, either(tag.Invalidated, " (invalidated)", ""))
			}
		}
		line("  size", "%d B", v.Size)
		if v.Text != nil {
			line("  value", "%s", safe(*v.Text))
		} else if v.Binary != nil {
			line("  value", "%s", safe(string(v.Binary)))
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func either(first bool, a, b string) string {
	if first {
		return a
	}
	return b
}

func leftOf(left, whole span) string {
	switch {
	case whole == 0:
		return "none"
	case left == span(clock.Forever):
		return "forever"
	}
	return fmt.Sprintf("%v left of %v", left, whole)
}

// safe quotes s as Go would, unless a terminal shows it for what it is. Text that
// begins with a quote is quoted too, so that the two forms cannot be confused.
func safe(s string) string {
	hidden := func(r rune) bool { return !strconv.IsPrint(r) }
	if s == "" || s[0] == '"' || strings.TrimSpace(s) != s || !utf8.ValidString(s) || strings.ContainsFunc(s, hidden) {
		return strconv.Quote(s)
	}
	return s
}

// WriteJSON prints the report as one object.
func (r *Report) WriteJSON(w io.Writer) error { return writeJSON(w, r) }

// writeJSON escapes what encoding/json leaves and a terminal would act on, such as C1
// controls and changes of direction.
func writeJSON[T any](w io.Writer, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	var b strings.Builder
	for _, c := range string(text) {
		if c == '\n' || strconv.IsPrint(c) {
			b.WriteRune(c)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, c) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(w, b.String())
	return err
}

package remote

import (
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/levee/levee/internal/clock"
)

var anchor = clock.Anchor{Local: clock.Instant(time.Hour), Redis: 1_700_000_000_000_000}

func after(d time.Duration) clock.Instant { return anchor.Local.Add(d) }

var values = map[string]Value{
	"plain":   {Generation: 7, Born: after(-time.Second), Fresh: after(time.Minute), Keep: after(time.Hour), TTL: time.Minute, Data: []byte("a b\x00\xff")},
	"absent":  {Born: after(0), Fresh: after(time.Second), Keep: after(time.Second), TTL: time.Second, Absent: true, Data: []byte{}},
	"lagging": {Born: after(0), Fresh: after(time.Microsecond), Keep: after(time.Second), TTL: time.Microsecond, Lagging: true, Data: []byte("1")},
	"forever": {Born: after(0), Fresh: clock.Never, Keep: clock.Never, TTL: clock.Forever, Data: []byte("1")},
}

func TestValueComesBackFromItsHeader(t *testing.T) {
	for name, want := range values {
		if got, err := parse(string(header(want, anchor)), string(want.Data), anchor); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, want)
		}
	}
}

func TestTimesAreReadOnTheReadersClock(t *testing.T) {
	v := values["plain"]
	tenSecondsLater := clock.Anchor{Local: clock.Instant(50 * time.Hour), Redis: anchor.Redis + 10_000_000}
	got, err := parse(string(header(v, anchor)), string(v.Data), tenSecondsLater)
	if left := got.Fresh.Sub(tenSecondsLater.Local); err != nil || left != 50*time.Second {
		t.Errorf("fresh for %v more, %v", left, err)
	}
}

// damaged returns s with each bit flipped in turn, cut at each length, and made longer.
func damaged(s string) []string {
	all := []string{s + "0", s + " 0"}
	for i := range len(s) {
		all = append(all, s[:i])
		for bit := range 8 {
			b := []byte(s)
			b[i] ^= 1 << bit
			all = append(all, string(b))
		}
	}
	return all
}

func expectRefusal(t *testing.T, head, data string) {
	t.Helper()
	if v, err := parse(head, data, anchor); !errors.Is(err, errUnreadable) {
		t.Errorf("%q with %q is read as %+v, %v", head, data, v, err)
	}
}

func TestDamageIsRefused(t *testing.T) {
	for _, v := range values {
		head, data := string(header(v, anchor)), string(v.Data)
		for _, bad := range damaged(head) {
			expectRefusal(t, bad, data)
		}
		for _, bad := range damaged(data) {
			expectRefusal(t, head, bad)
		}
	}
}

func sealed(fields, data string) string {
	return fmt.Sprintf("%s %d", fields, checksum([]byte(fields), []byte(data)))
}

func TestOtherFormatIsRefusedDespiteItsChecksum(t *testing.T) {
	for _, fields := range []string{"2 0 1 1 1 1 0", "1 0 1 1 1 1", "1 0 1 1 1 1 0 0", "1 -1 1 1 1 1 0", "1 0 1.79e+15 1 1 1 0"} {
		expectRefusal(t, sealed(fields, "data"), "data")
	}
}

func FuzzParse(f *testing.F) {
	f.Add("", "")
	f.Add("1 0 9223372036854775807 0 0 9223372036854775807 3", "data")
	for _, v := range values {
		f.Add(string(header(v, anchor)), string(v.Data))
	}
	f.Fuzz(func(t *testing.T, head, data string) {
		// The fuzzer would hardly ever get past the checksum by itself.
		for _, head := range []string{head, sealed(head, data)} {
			v, err := parse(head, data, anchor)
			if errors.Is(err, errUnreadable) {
				continue
			}
			if err != nil || string(v.Data) != data || v.Generation < 0 || v.TTL < 0 || min(v.Born, v.Fresh, v.Keep) < 0 {
				t.Errorf("%q is read as %+v, %v", head, v, err)
			}
		}
	})
}

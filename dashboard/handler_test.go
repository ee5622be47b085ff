package dashboard

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"unicode/utf8"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/status"
)

func TestOnlyReadsAreServed(t *testing.T) {
	d := newDashboard(t, Config{})
	for _, c := range []struct {
		method, target string
		status         int
		contentType    string
	}{
		{"GET", "/any/path", 200, "text/html"},
		{"HEAD", "/", 200, "text/html"},
		{"GET", "/any/path/?format=json", 200, "application/json"},
		{"HEAD", "/?format=json", 200, "application/json"},
		{"GET", "/?format=xml", 400, "text/plain"},
		{"GET", "/?format=json&since=noon", 400, "text/plain"},
		{"GET", "/?view=fleet", 400, "text/plain"},
		{"POST", "/", 405, "text/plain"},
		{"DELETE", "/?format=json", 405, "text/plain"},
	} {
		w, what := call(d, c.method, c.target), c.method+" "+c.target
		contentType, _, _ := strings.Cut(w.Header().Get("Content-Type"), ";")
		policy := w.Header().Get("Content-Security-Policy")
		equal(t, what+": status", w.Code, c.status)
		equal(t, what+": type", contentType, c.contentType)
		equal(t, what+": has a body", w.Body.Len() > 0, c.method != "HEAD")
		equal(t, what+": has Allow", w.Header().Get("Allow") == "GET, HEAD", c.status == 405)
		equal(t, what+": strict policy", strings.HasPrefix(policy, "default-src 'none'") && !strings.Contains(policy, "unsafe"), true)
	}
}

func TestClosedDashboardSaysSo(t *testing.T) {
	d := New(Config{})
	must(t, d.Close())
	must(t, d.Close())
	d.AddDB("late", newDB(t, 1))
	equal(t, "status", call(d, "GET", "/?format=json").Code, 503)
}

func TestEmptyReportHasEmptyLists(t *testing.T) {
	body := call(newDashboard(t, Config{}), "GET", "/?format=json").Body.String()
	if !strings.Contains(body, `"store":null,"origins":[],"pools":[],"caches":[],"events":[]`) {
		t.Error(body)
	}
}

func TestHideKeysHidesKeysAndErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := newCache(t, levee.Config[string, int]{Name: "users"})
		_, _ = cache.Get(bg, "secret-bad")
		heat(t, cache, "secret-hot")
		for _, hide := range []bool{false, true} {
			d := newDashboard(t, Config{HideKeys: hide})
			AddCache(d, cache)
			body := call(d, "GET", "/?format=json").Body.String()
			equal(t, "has the key", strings.Contains(body, "secret-hot"), !hide)
			equal(t, "has the error", strings.Contains(body, "secret-bad"), !hide)
			r := read(t, d).Caches[0]
			equal(t, "has the rate and the time", r.HotKeys[0].Rate > 0 && r.LastError.At > 0, true)
		}
	})
}

func TestKeysAreShownAsRedisHoldsThem(t *testing.T) {
	type line struct {
		Shop  string
		Order int
	}
	synctest.Test(t, func(t *testing.T) {
		d, cache := newDashboard(t, Config{}), newCache(t, levee.Config[line, int]{Name: "lines"})
		AddCache(d, cache)
		heat(t, cache, line{"eu", 7})
		equal(t, "key", *read(t, d).Caches[0].HotKeys[0].Key, "eu:7")
	})
}

// A touchy key can be read, and panics once it is asked for its text again.
type touchy struct{ N int }

var touchyPanics atomic.Bool

func (touchy) MarshalText() ([]byte, error) {
	if touchyPanics.Load() {
		panic("no")
	}
	return []byte("touchy"), nil
}

func (*touchy) UnmarshalText([]byte) error { return nil }

func TestUsersTextIsBoundedAndCannotPanic(t *testing.T) {
	long := status.ErrorText(errors.New(strings.Repeat("€", 5000)))
	equal(t, "cut at a character", len(long) <= status.MaxErrorText+len("…") && utf8.ValidString(long), true)

	d, cache := newDashboard(t, Config{}), newCache(t, levee.Config[touchy, int]{Name: "c"})
	AddCache(d, cache)
	heat(t, cache, touchy{})
	touchyPanics.Store(true)
	defer touchyPanics.Store(false)
	equal(t, "hot keys", len(read(t, d).Caches[0].HotKeys), 0)
}

func TestEachThingIsShownOnceUnderANameOfItsOwn(t *testing.T) {
	d, first := newDashboard(t, Config{}), newOrigin(t, levee.OriginConfig{})
	d.AddOrigin(first)
	d.AddOrigin(first)
	d.AddOrigin(newOrigin(t, levee.OriginConfig{}))
	var names []string
	for _, origin := range read(t, d).Origins {
		names = append(names, origin.Name)
	}
	equal(t, "names", strings.Join(names, ", "), "default, default (2)")
}

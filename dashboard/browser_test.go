package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testbrowser"
	"github.com/levee/levee/internal/testserver"
)

// A tab is a browser tab as one test sees it.
type tab struct {
	*testing.T
	ctx context.Context
}

func (b tab) serve(h http.Handler) *httptest.Server {
	server := httptest.NewServer(h)
	b.Cleanup(server.Close)
	b.Cleanup(func() { b.do(chromedp.Navigate("about:blank")) })
	return server
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	must(b.T, chromedp.Do(b.ctx, steps...))
}

func (b tab) open(url string) {
	b.Helper()
	b.do(chromedp.Navigate(url))
	b.sees("#status", "Live")
}

func eval[T any](b tab, format string, args ...any) T {
	b.Helper()
	v, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
	must(b.T, err)
	return v
}

// sees waits until a visible element that matches the selector has the text in it.
func (b tab) sees(selector, text string) {
	b.Helper()
	eventually(b.T, selector+" shows "+text, func() bool {
		return eval[bool](b, `[...document.querySelectorAll(%q)].some(e => e.checkVisibility() && e.textContent.includes(%q))`, selector, text)
	})
}

func (b tab) count(selector string) int {
	b.Helper()
	return eval[int](b, `document.querySelectorAll(%q).length`, selector)
}

// The cases share a browser, which is slow to start.
func TestPage(t *testing.T) {
	ctx := testbrowser.New(t)
	for _, c := range []struct {
		name string
		run  func(tab)
	}{
		{"works under any mount and behind a password", worksUnderAnyMount},
		{"keeps markup as text", keepsMarkupAsText},
		{"hides keys", hidesKeys},
		{"fits any screen", fitsAnyScreen},
		{"follows the color scheme", followsTheColorScheme},
		{"says when the connection is lost", saysWhenTheConnectionIsLost},
		{"shows an outage that is over", showsAnOutageThatIsOver},
		{"shows trouble where it is", showsTroubleWhereItIs},
		{"tells keys apart on a phone", tellsKeysApartOnAPhone},
		{"switches to the fleet, and warns of a full Redis", switchesToTheFleetAndWarnsOfAFullRedis},
	} {
		t.Run(c.name, func(t *testing.T) { c.run(tab{t, ctx}) })
	}
}

func worksUnderAnyMount(b tab) {
	d := newDashboard(b.T, Config{Title: "Shop"})
	mux := http.NewServeMux()
	mux.Handle("/exact", d)
	mux.Handle("/a/tree/", d)
	mux.Handle("/stripped/", http.StripPrefix("/stripped/", d))
	mux.HandleFunc("/guarded/", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "sesame" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		d.ServeHTTP(w, r)
	})
	host := b.serve(mux).Listener.Addr().String()
	for _, url := range []string{host + "/exact", host + "/a/tree/", host + "/stripped/", "me:sesame@" + host + "/guarded/"} {
		b.open("http://" + url)
		b.sees("h1", "Shop")
		b.sees("main", "No cache yet")
	}
}

// crowded serves a dashboard with every kind of card, and the text in every place.
func crowded(t *testing.T, cfg Config, name, key string) http.Handler {
	d, origin := newDashboard(t, cfg), newOrigin(t, levee.OriginConfig{Name: name})
	cache := newCache(t, levee.Config[string, int]{Name: name, Origin: origin})
	AddCache(d, cache)
	AddCache(d, newCache(t, levee.Config[int, int]{Name: "idle"}))
	d.AddOrigin(origin)
	d.AddDB(name, newDB(t, 4))
	_, _ = cache.Get(bg, "bad"+key)
	heat(t, cache, key)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for range 1000 { // so that the key stays hot, however slow the browser
			_, _ = cache.Get(bg, key)
		}
		d.ServeHTTP(w, r)
	})
}

func keepsMarkupAsText(b tab) {
	const name, key = `<em>shop</em>&amp;`, `"></script><img src=x onerror="window.ran=1">`
	b.open(b.serve(crowded(b.T, Config{Title: name}, name, key)).URL)
	for _, place := range []string{"h1", ".cache h2", ".origin h2", ".pool h2"} {
		b.sees(place, name)
	}
	b.sees(".hot code", key)
	b.sees(".error code", key)
	equal(b.T, "title", eval[string](b, `document.title`), name)
	equal(b.T, "elements made of text", b.count("em, img"), 0)
	equal(b.T, "script ran", eval[bool](b, `"ran" in window`), false)
	equal(b.T, "a broken figure", eval[bool](b, `/NaN|undefined|Infinity/.test(document.querySelector("main").innerHTML)`), false)
}

func hidesKeys(b tab) {
	b.open(b.serve(crowded(b.T, Config{HideKeys: true}, "users", "alice")).URL)
	b.sees(".hot li", "Key 1")
	b.sees(".error", "hidden")
	equal(b.T, "has the key", eval[bool](b, `document.body.innerHTML.includes("alice")`), false)
}

func fitsAnyScreen(b tab) {
	long := strings.Repeat("W", 60)
	b.open(b.serve(crowded(b.T, Config{Title: long}, long, strings.Repeat("W", 900))).URL)
	b.sees(".hot code", long[:20])
	for _, width := range []int64{320, 375, 760, 1280} {
		b.do(chromedp.EmulateViewport(width, 900))
		overflow := eval[int](b, `Math.max(...[...document.querySelectorAll("html, .card")].map(e => e.scrollWidth - e.clientWidth))`)
		equal(b.T, fmt.Sprint("overflow at ", width), overflow, 0)
	}
}

func followsTheColorScheme(b tab) {
	b.open(b.serve(newDashboard(b.T, Config{})).URL)
	for _, scheme := range []string{"dark", "light"} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		must(b.T, err)
		bright := eval[bool](b, `["backgroundColor", "color"].map(p => +getComputedStyle(document.body)[p].match(/\d+/)[0]).reduce((a, b) => a > b)`)
		equal(b.T, scheme+": dark text on a bright page", bright, scheme == "light")
	}
}

func saysWhenTheConnectionIsLost(b tab) {
	var serving atomic.Pointer[Dashboard]
	serving.Store(newDashboard(b.T, Config{Title: "first"}))
	server := b.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serving.Load().ServeHTTP(w, r) }))
	b.open(server.URL)

	must(b.T, serving.Load().Close())
	b.sees("#lost", "Connection lost (status 503). These figures are from")
	b.sees("#status", "Offline")

	serving.Store(newDashboard(b.T, Config{Title: "second"}))
	b.sees("h1", "second")
	b.sees("#status", "Live")
	eventually(b.T, "the notice goes", func() bool { return b.count("#lost[hidden]") == 1 })

	server.Close()
	b.sees("#lost", "Connection lost (no answer)")
}

func showsAnOutageThatIsOver(b tab) {
	redis := testserver.Redis(b.T)
	store, err := levee.OpenStore(redis.URL(), levee.StoreConfig{Timeout: 5 * time.Second})
	must(b.T, err)
	b.Cleanup(func() { store.Close() })
	cache := newCache(b.T, levee.Config[int, int]{Name: "c", Store: store})
	must(b.T, cache.WaitSynced(b.ctx))
	d := newDashboard(b.T, Config{Store: store})
	AddCache(d, cache)

	key := 0
	outage := func(ongoing bool) bool {
		key++
		_, _ = cache.Get(bg, key) // a new key, so that the read goes to Redis
		return slices.ContainsFunc(read(b.T, d).Events, func(e event) bool { return e.Kind == redisDown && e.Ongoing == ongoing })
	}
	redis.Kill()
	eventually(b.T, "the outage begins", func() bool { return outage(true) })
	redis.Restart()
	eventually(b.T, "the outage ends", func() bool { return outage(false) })

	b.open(b.serve(d).URL)
	b.sees(".store .badge", "Up")
	b.sees(".events li", "Redis down")
	b.sees(".events li", "Link lost")
	b.sees(".events time", " to ")
	b.sees(".reads .band text", "Redis down")

	// Samples that arrive later join those that the page has, with no gap or repeat.
	had := eval[int](b, `current.caches[0].history.length`)
	eventually(b.T, "more samples arrive", func() bool { return eval[int](b, `current.caches[0].history.length`) > had })
	equal(b.T, "contiguous", eval[bool](b, `current.caches[0].history.every((s, i, all) => !i || s.from === all[i-1].to)`), true)
	equal(b.T, "shapes", b.count(".reads polygon.loaded"), 1)

	at := eval[[2]float64](b, `(r => [r.right - 2, r.top + 20])(document.querySelector(".reads .plot").getBoundingClientRect())`)
	b.do(chromedp.MouseClickXY(at[0], at[1]))
	b.sees(".reads figcaption", "at ")
}

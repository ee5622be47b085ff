package dashboard

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func showsTroubleWhereItIs(b tab) {
	d := newDashboard(b.T, Config{Note: "A note"})
	for _, name := range []string{"broken", "sound"} {
		origin := newOrigin(b.T, levee.OriginConfig{Name: name})
		cache := newCache(b.T, levee.Config[string, int]{Name: name + " cache", Origin: origin})
		d.AddOrigin(origin)
		d.AddDB(name, newDB(b.T, 1))
		AddCache(d, cache)
		if name == "broken" {
			_, _ = cache.Get(bg, "bad\u202eapple")
			for range 11 {
				_ = origin.Do(bg, func(context.Context) error { return errors.New("down") })
			}
		}
	}
	b.open(b.serve(d).URL)
	b.sees("#note", "A note")
	b.sees(".problems", "Origin broken is failing. Since")
	b.sees(".problems", "Origin broken sheds loads. In the last 30 s: ")
	b.sees(".problems", " by the open breaker.")
	b.sees(".problems", `Cache broken cache failed to load bad\u{202E}apple at`)
	b.sees(".cache header", "origin sound")
	b.sees(".store", "No Redis")
	equal(b.T, "reversed text", eval[bool](b, `document.body.textContent.includes("\u202e")`), false)
	equal(b.T, "cards with a band", eval[string](b, `[...document.querySelectorAll(".card")].filter(c => c.querySelector("h2") && c.querySelector(".band"))
		.map(c => c.querySelector("h2").textContent).join()`), "Originbroken,Poolbroken,Cachebroken cache")
	equal(b.T, "rows", eval[string](b, `[...document.querySelectorAll(".databases")].map(r => [...r.querySelectorAll(".name")].map(n => n.textContent).join("+")).join()`),
		"broken+broken,sound+sound,")
	equal(b.T, "keys that look like others", eval[string](b, `visible("a\u00a0b c e\u0301")`), `a\u{A0}b c e\u{301}`)
	equal(b.T, "an outage's length", eval[string](b, `exactDuration(146e3)`), "2 min 26 s")
}

func tellsKeysApartOnAPhone(b tab) {
	d, cache := newDashboard(b.T, Config{}), newCache(b.T, levee.Config[string, int]{Name: "c"})
	AddCache(d, cache)
	start, end := strings.Repeat("tenant:", 20), strings.Repeat(":page", 20)
	keys := []string{start + "1" + end, start + "2" + end, start, start[:30] + "a", start[:30] + "b"}
	server := b.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for i := range 1000 {
			_, _ = cache.Get(bg, keys[i%len(keys)])
		}
		d.ServeHTTP(w, r)
	}))
	b.do(chromedp.EmulateViewport(360, 800, chromedp.EmulateTouch))
	defer b.do(chromedp.EmulateViewport(1280, 900))
	b.open(server.URL)
	eventually(b.T, "every key is listed", func() bool { return b.count(".hot code") == len(keys) })
	equal(b.T, "different rows", eval[int](b, `new Set([...document.querySelectorAll(".hot code")].map(e => e.textContent)).size`), len(keys))
	equal(b.T, "rows that are cut off", eval[int](b, `[...document.querySelectorAll(".hot code")].filter(e => e.scrollWidth > e.clientWidth + 1).length`), 0)

	at := eval[[2]float64](b, `(r => [r.right - 5, r.top + 20])(document.querySelector(".reads .plot").getBoundingClientRect())`)
	for _, touch := range []input.DispatchTouchEventParams{
		{Type: "touchStart", TouchPoints: []*input.TouchPoint{{X: at[0], Y: at[1]}}}, {Type: "touchEnd", TouchPoints: []*input.TouchPoint{}},
	} {
		_, err := chromedp.Call(b.ctx, input.DispatchTouchEvent, touch)
		must(b.T, err)
	}
	now := eval[float64](b, `current.now`)
	eventually(b.T, "the page is drawn again", func() bool { return eval[float64](b, `current.now`) > now })
	b.sees(".reads figcaption", "at ")
}

func switchesToTheFleetAndWarnsOfAFullRedis(b tab) {
	redis := testserver.Redis(b.T)
	own, other := newService(b.T, redis.URL()), newService(b.T, redis.URL())
	d := newDashboard(b.T, Config{Title: "Shop", Store: own.store})
	AddCache(d, own.cache)
	b.open(b.serve(d).URL)
	must(b.T, redis.Client().ConfigSet(bg, "maxmemory", "1").Err())
	_, _ = own.cache.Get(bg, "new")
	b.sees(".store .badge", "Full")
	b.sees(".problems", "Redis is full, and stores nothing.")
	b.sees(".events li", "Redis full")

	b.open(eval[string](b, `document.getElementById("view-fleet").href`))
	b.sees(".processes h2", "2 processes")
	b.sees(".origin h3", "whole fleet, against the budget")
	equal(b.T, "title", eval[string](b, `document.title`), "Shop: fleet")
	_, _ = other.cache.Get(bg, "newer")
	b.sees(".problems", "Redis is full")
	b.do(chromedp.EmulateViewport(320, 900))
	equal(b.T, "overflow", eval[int](b, `Math.max(...[...document.querySelectorAll("html, .card")].map(e => e.scrollWidth - e.clientWidth))`), 0)
	b.do(chromedp.EmulateViewport(1280, 900))

	equal(b.T, "a lost process", strings.Contains(eval[string](b, `problemsCard({...current, caches: [], fleet: {...current.fleet,
		lost: [{program: "shop", host: "web", pid: 7, heard_at: current.now}]}}).textContent`), "shop on web, pid 7, has been silent since"), true)

	redis.Kill()
	b.sees(".problems", "The fleet is shown as it was at")
	b.sees(".processes h2", "2 processes")
	equal(b.T, "a broken figure", eval[bool](b, `/NaN|undefined|Infinity/.test(document.querySelector("main").innerHTML)`), false)
}

package htmlreport

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/levee/levee/internal/drill"
	"github.com/levee/levee/internal/testbrowser"
)

var (
	markupError = `</code><script>document.title = "ran"</script> & ` + strings.Repeat("long", 60)
	markupKey   = `"><img src=x onerror="document.title='ran'">` + strings.Repeat("k", 100)
)

// outage has "none" fail just while Redis is down, and "levee" run at the limit then.
func outage() drill.Result {
	during := func(fault drill.Step) []drill.Step {
		calm := drill.Step{Requests: 1000, P50: 0.2, P99: 2}
		return []drill.Step{calm, calm, fault, fault, fault, calm, calm, calm}
	}
	return drill.Result{
		Scenario: "outage", Story: "Redis is killed.", Budget: 5, Limited: true,
		Fault: drill.Fault{Name: "Redis killed", From: 2 * time.Second, To: 5 * time.Second},
		Rows: []drill.Row{
			{Strategy: "none", Requests: 8000, Errors: 2700, OriginLoads: 3000, PeakLoads: 640, P50: 1, P99: 3000, TopError: markupError, TopErrorCount: 2000},
			{Strategy: "levee", Requests: 8000, StaleReads: 900, OriginLoads: 200, PeakLoads: 5, P50: 0.2, P99: 9},
		},
		Timelines: []drill.Timeline{
			{Step: time.Second, TopKey: markupKey, TopKeyLoads: 70, Steps: during(drill.Step{Requests: 1000, Errors: 900, PeakLoads: 640, P50: 80, P99: 3000})},
			{Step: time.Second, Steps: during(drill.Step{Requests: 1000, StaleReads: 300, PeakLoads: 5, P50: 0.2, P99: 9})},
		},
	}
}

// widest has the most strategies and figures that a scenario can have, and nothing to draw.
func widest() drill.Result {
	result := drill.Result{Scenario: "stampede", Budget: 100, Fault: drill.Fault{Name: "TTL ends"}}
	for range 8 {
		n := 1_000_000
		result.Rows = append(result.Rows, drill.Row{
			Strategy: "refresh-ahead", Requests: n, Errors: n, OriginLoads: n, PeakLoads: n, P99: 12345,
			Waited: &n, StartupLoads: &n, StartupTime: new(8000.0),
		})
		result.Timelines = append(result.Timelines, drill.Timeline{Step: time.Millisecond, Steps: make([]drill.Step, 1)})
	}
	return result
}

// race has the same requests succeed for both strategies, but leaves the keys of "none" stale.
func race() drill.Result {
	return drill.Result{
		Scenario: "race", Budget: 5, Fault: drill.Fault{Name: "Racing writes", To: time.Second},
		Rows: []drill.Row{
			{Strategy: "none", About: "By hand.", Requests: 8, StaleKeys: new(4)},
			{Strategy: "levee", About: "With a lease.", Requests: 8, StaleKeys: new(0)},
		},
		Timelines: []drill.Timeline{
			{Step: time.Second, Steps: []drill.Step{{Requests: 4, Spoiled: 4, StaleKeys: 2}, {Requests: 4, Spoiled: 4, StaleKeys: 4}}},
			{Step: time.Second, Steps: []drill.Step{{Requests: 4}, {Requests: 4}}},
		},
	}
}

// burst has "none" fail slowly, beside a strategy that answers everybody in one step.
func burst() drill.Result {
	slow, quick := slices.Repeat([]drill.Step{{Requests: 5, Errors: 5}}, 40), make([]drill.Step, 40)
	slow[0].Errors, quick[0].Requests = 0, 200
	return drill.Result{
		Scenario: "burst", Budget: 5, Fault: drill.Fault{Name: "TTL ends"},
		Rows:      []drill.Row{{Strategy: "none", Requests: 200, Errors: 195}, {Strategy: "levee", Requests: 200}},
		Timelines: []drill.Timeline{{Step: time.Millisecond, Steps: slow}, {Step: time.Millisecond, Steps: quick}},
	}
}

func TestPageInABrowser(t *testing.T) {
	ctx := testbrowser.New(t)
	file := filepath.Join(t.TempDir(), "report.html")
	page := newPage(t, file)
	page.Note("Redis:    embedded (miniredis)")
	page.Note("Strategy zookeeper is left out: <none> found.")
	page.Finished(widest())
	page.Finished(outage())
	page.Finished(race())
	page.Finished(burst())
	must(t, page.Save())
	must(t, chromedp.Do(ctx, chromedp.Navigate("file://"+file)))

	expect := func(t *testing.T, expression, want string) {
		t.Helper()
		got, err := chromedp.Run(ctx, chromedp.Evaluate[string](`{
			const all = selector => [...document.querySelectorAll(selector)];
			const texts = selector => all(selector).map(e => e.textContent).join("|");
			const box = selector => all(selector)[0].getBoundingClientRect();
			const near = (a, b) => Math.abs(a - b) < 1.5;
			String(`+expression+`)}`))
		must(t, err)
		equal(t, expression, got, want)
	}

	t.Run("shows the servers, the sentence and the table", func(t *testing.T) {
		expect(t, `texts("#servers :is(dt, dd, .warn)")`, "Redis|embedded (miniredis)|Strategy zookeeper is left out: <none> found.")
		expect(t, `texts("#outage .sentence")`, sentence(outage()))
		expect(t, `texts("#outage tbody tr:first-child > *")`, "none|8,000|2,700|0|3,000|640|1.0|3,000.0")
		expect(t, `all(".plot").length`, "44")
		expect(t, `/NaN|Inf|ZgotmplZ/.test(document.body.innerHTML)`, "false")
	})
	t.Run("shows markup as text, and needs nothing else", func(t *testing.T) {
		expect(t, `texts(".error code")`, markupError)
		expect(t, `texts(".key")`, markupKey)
		expect(t, `all("script, img, link, [src], [href]:not([href^='#'])").length`, "0")
		expect(t, `performance.getEntriesByType("resource").length`, "0")
	})
	t.Run("draws figures where they belong, on shared axes", func(t *testing.T) {
		const none, levee = "#outage article:first-child ", "#outage article:last-child "
		expect(t, fmt.Sprintf(`texts(%q) == texts(%q)`, none+"text", levee+"text"), "true")
		expect(t, fmt.Sprintf(`near(box(%q).top, box(%q).top)`, levee+"path.loads", levee+"line.limit"), "true")
		expect(t, fmt.Sprintf(`box(%q).top < box(%q).top`, none+"path.loads", none+"line.limit"), "true")
		expect(t, fmt.Sprintf(`["left", "right"].map(side => near(box(%q)[side], box(%q)[side]))`, none+"path.failed", none+"rect.fault"), "true,true")
		expect(t, fmt.Sprintf(`all(%q).length`, levee+"path.failed"), "0")
	})
	t.Run("explains the strategies and columns that it shows, and no others", func(t *testing.T) {
		expect(t, `texts("#race .about")`, "By hand.|With a lease.")
		expect(t, `["#race", "#outage", "#stampede"].map(s => "strategy|" + texts(s + " .columns dt") == texts(s + " thead th"))`, "true,true,true")
		expect(t, `all(".columns dd:empty").length`, "0")
		expect(t, `texts("#race .legend :is(.failed, .wrong, .stale, .answered)")`, "On a key left stale|Answered")
	})
	t.Run("does not draw stale keys as healthy", func(t *testing.T) {
		const none, levee = "#race article:first-child ", "#race article:last-child "
		expect(t, fmt.Sprintf(`all(%q).map(e => e.getBoundingClientRect().height > 50)`, none+"path.wrong"), "true,true")
		expect(t, fmt.Sprintf(`all(%q).length`, none+".answered"), "0")
		expect(t, fmt.Sprintf(`all(%q).length`, levee+":is(.wrong, .bad)"), "0")
	})
	t.Run("makes 195 failures of 200 plain", func(t *testing.T) {
		const none = "#burst article:first-child "
		expect(t, fmt.Sprintf(`texts(%q)`, none+".shares b"), "195 of 200 failed")
		expect(t, fmt.Sprintf(`near(box(%q).width, 0.975 * box(%q).width)`, none+".bar .failed", none+".bar"), "true")
		expect(t, fmt.Sprintf(`box(%q).height > 50`, none+"path.failed"), "true")
		expect(t, `all("#burst article").map(e => e.textContent.includes("own scale"))`, "true,false")
	})
	t.Run("prints with nothing over anything else", func(t *testing.T) {
		for _, inches := range []float64{9, 11.7} { // so that the breaks fall in different places
			sheets := printed(ctx, t, inches)
			expectNoOverlap(t, sheets)
			equal(t, "scenarios with their two strategies side by side", sideBySide(sheets, "none", "levee"), 3)
		}
	})
	t.Run("follows the color scheme", func(t *testing.T) {
		for _, scheme := range []string{"dark", "light"} {
			_, err := chromedp.Call(ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
			})
			must(t, err)
			expect(t, `["backgroundColor", "color"].map(p => +getComputedStyle(document.body)[p].match(/\d+/)[0]).reduce((a, b) => a > b ? "light" : "dark")`, scheme)
		}
	})
	for _, width := range []int64{380, 820, 1280} {
		t.Run(fmt.Sprint("fits ", width, " pixels"), func(t *testing.T) {
			must(t, chromedp.Do(ctx, chromedp.EmulateViewport(width, 900)))
			expect(t, `Math.max(...all("html, .card").map(e => e.scrollWidth - e.clientWidth))`, "0")
			expect(t, `new Set(all("#outage line.limit").map(e => e.getBoundingClientRect().top)).size`, "1")
		})
	}
}

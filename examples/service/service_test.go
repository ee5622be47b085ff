package main

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

const emptyPage = `^200 \{"products":\[\]\}`

// The servers are slow to start, so the subtests share them and each has tenants of its own.
func TestTwoInstances(t *testing.T) {
	redis := testserver.Redis(t)
	u, err := url.Parse(testserver.MySQL(t).URL())
	must(t, err)
	dsn := fmt.Sprintf("%s@tcp(%s)%s", u.User, u.Host, u.Path)

	a := start(t, dsn, redis.URL())
	a.as(t).write("PUT", 1, `{"name": "Sandbag", "price_cents": 450}`)
	b := start(t, dsn, redis.URL())
	for _, s := range []instance{a, b} {
		s.as(t).await("/metrics", `levee_filter_in_use\{cache="products"\} 1`)
		s.as(t).await("/metrics", `levee_origin_fleet_processes\{origin="shop"\} 2`)
	}

	// This goes first, as the filter's load of a refused key that others ask for would be counted.
	t.Run("a write reloads only what it changed", func(t *testing.T) { testLoads(t, a, b) })
	t.Run("a product needs no tenant, slug or category", func(t *testing.T) { testPlainProduct(t, a, b) })
	t.Run("tenants are apart", func(t *testing.T) { testTenants(t, a, b) })
	t.Run("bad input", func(t *testing.T) { testBadInput(t, a) })
	t.Run("checkout sees another instance's write at once", func(t *testing.T) { testCheckout(t, a, b) })
	t.Run("writes outlive Redis", func(t *testing.T) {
		a.as(t).await("/metrics", `levee_store_pending_writes 0`)
		must(t, b.stop())
		testOutage(t, a, redis)
	})
}

// testLoads writes in one instance. After each write it reads everything in both, and
// counts the loads that this took.
func testLoads(t *testing.T, first, second instance) {
	a, b := first.as(t, "loads"), second.as(t, "loads")
	const tools1, tools2, tools3, pumps = "/categories/tools", "/categories/tools?after=10", "/categories/tools?after=20", "/categories/pumps"
	for id := 1; id <= 25; id++ {
		a.write("PUT", id, fmt.Sprintf(`{"name": "Tool", "price_cents": 100, "slug": "tool-%d", "category": "tools"}`, id))
	}

	site := map[string]string{}
	step := func(what string, want loads, changed map[string]string) {
		t.Helper()
		before := loadsOf(a, b)
		maps.Copy(site, changed)
		for _, path := range slices.Sorted(maps.Keys(changed)) {
			b.await(path, changed[path])
		}
		for path, pattern := range site {
			a.get(path, pattern)
			b.get(path, pattern)
		}
		if got := loadsOf(a, b).since(before); got != want {
			t.Errorf("%s: loaded %+v, want %+v", what, got, want)
		}
	}

	// Checkout catches up on the writes, so none of them can arrive during the count.
	b.await("/products/25", "^200")
	b.expect("POST", "/checkout/25", "", "^200")
	step("the first reads", loads{products: 24, slugs: 4, pages: 4}, map[string]string{
		tools1: listing(1, 10) + `,"next":10`, tools2: listing(11, 20) + `,"next":20`, tools3: listing(21, 25) + `\}`,
		pumps:         emptyPage,
		"/products/1": `"id":1,`, "/products/12": `"id":12,`,
		"/slugs/tool-1": `"id":1,`, "/slugs/tool-12": `"id":12,`, "/slugs/spade": "^404", "/slugs/pump": "^404",
	})

	a.write("PATCH", 12, `{"price_cents": 777}`)
	const repriced = `\{"id":12,"name":"Tool","price_cents":777,"slug":"tool-12","category":"tools"\}`
	step("a new price", loads{products: 1, slugs: 1, pages: 1}, map[string]string{
		"/products/12": repriced, "/slugs/tool-12": repriced, tools2: repriced,
	})

	a.write("PATCH", 12, `{"slug": "spade"}`)
	const renamed = `"id":12,[^}]*"slug":"spade"`
	step("a new slug", loads{products: 1, slugs: 2, pages: 1}, map[string]string{
		"/products/12": renamed, "/slugs/spade": renamed, "/slugs/tool-12": "^404", tools2: renamed,
	})

	a.expect("PATCH", "/products/1", `{"slug": "spade", "price_cents": 1}`, "^409")
	a.expect("PUT", "/products/1", `{"name": "Spade", "slug": "spade", "category": "pumps"}`, "^409")
	a.expect("PATCH", "/products/99", `{"category": "tools"}`, "^404")
	step("refused writes", loads{}, nil)

	a.write("PATCH", 12, `{"category": "pumps"}`)
	const moved = `"id":12,[^}]*"category":"pumps"`
	step("a move", loads{products: 1, slugs: 1, pages: 2}, map[string]string{
		"/products/12": moved, "/slugs/spade": moved, pumps: listing(12, 12),
		tools2: listing(11, 11, 13, 14, 15, 16, 17, 18, 19, 20, 21) + `,"next":21`,
	})

	a.write("PUT", 30, `{"name": "Pump", "price_cents": 9900, "slug": "pump", "category": "pumps"}`)
	step("a new product", loads{products: 1, slugs: 1, pages: 1}, map[string]string{
		"/products/30": "Pump", "/slugs/pump": "Pump", pumps: listing(12, 12, 30),
	})

	a.write("DELETE", 1, "")
	step("a deletion", loads{products: 1, slugs: 1, pages: 1}, map[string]string{
		"/products/1": "^404", "/slugs/tool-1": "^404", tools1: listing(2, 11) + `,"next":11`,
	})

	a.write("PATCH", 12, `{"category": "tools"}`)
	const back = `"id":12,[^}]*"category":"tools"`
	step("a move into a category of three pages", loads{products: 1, slugs: 1, pages: 4}, map[string]string{
		"/products/12": back, "/slugs/spade": back, tools2: listing(11, 20), pumps: listing(30, 30),
	})
}

func testPlainProduct(t *testing.T, first, second instance) {
	a, b := first.as(t), second.as(t)
	b.get("/products/1", `^200 \{"id":1,"name":"Sandbag","price_cents":450\}`)
	second.as(t, "default").get("/products/1", "Sandbag")
	b.get("/products/2", "^404")

	a.write("PUT", 2, `{"name": "Pump", "price_cents": 9900, "slug": "pump", "category": "pumps"}`)
	b.await("/categories/pumps", "Pump")
	b.await("/slugs/pump", "Pump")
	a.write("PUT", 2, `{"name": "Hose"}`)
	b.await("/products/2", `^200 \{"id":2,"name":"Hose","price_cents":0\}`)
	b.await("/slugs/pump", "^404")
	b.await("/categories/pumps", emptyPage)

	a.write("PATCH", 2, `{"name": "Hose"}`) // a change to the same value is no error
	a.write("DELETE", 2, "")
	a.get("/products/2", "^404")
	b.await("/products/2", "^404")
	b.get("/debug/levee", "^200 ")
}

func testTenants(t *testing.T, a, b instance) {
	// The first two pairs are the same text if they are joined with a hyphen.
	shops := []struct{ tenant, slug, name string }{
		{"x-y", "z", "It's 100% ?; --"}, {"x", "y-z", "沙袋 🌊"}, {"w", "z", "Third"},
	}
	for _, s := range shops {
		a.as(t, s.tenant).write("PUT", 1, fmt.Sprintf(`{"name": %q, "slug": %q, "category": %[2]q}`, s.name, s.slug))
	}
	for _, s := range shops {
		for _, path := range []string{"/products/1", "/slugs/" + s.slug, "/categories/" + s.slug} {
			b.as(t, s.tenant).await(path, `^200 [^}]*"name":"\Q`+s.name+`\E"[^{]*$`)
		}
	}
	stranger := a.as(t, "stranger")
	stranger.get("/products/1", "^404")
	stranger.get("/slugs/z", "^404")
	stranger.get("/categories/z", emptyPage)
	stranger.expect("POST", "/checkout/1", "", "^404")
	stranger.expect("PATCH", "/products/1", `{"name": "Mine"}`, "^404")

	third := a.as(t, "w")
	third.get("/slugs/z", "Third")
	before := loadsOf(third)
	stranger.write("PUT", 1, `{"name": "Mine", "slug": "z", "category": "z"}`)
	stranger.write("DELETE", 1, "")
	third.get("/slugs/z", "Third")
	third.get("/categories/z", "Third")
	if got := loadsOf(third).since(before); got.slugs != 0 || got.pages != 0 {
		t.Errorf("another tenant's writes loaded %+v", got)
	}
}

func testBadInput(t *testing.T, s instance) {
	longest := strings.Repeat("x", 64)
	a := s.as(t, longest)
	for _, bad := range []struct{ method, path, body, want string }{
		{"GET", "/products/0", "", "the id"},
		{"DELETE", "/products/one", "", "the id"},
		{"POST", "/checkout/99999999999999999999", "", "the id"},
		{"GET", "/slugs/Sandbag", "", "the slug"},
		{"GET", "/slugs/a:b", "", "the slug"},
		{"GET", "/slugs/a%0A", "", "the slug"},
		{"GET", "/categories/x" + longest, "", "the category"},
		{"GET", "/categories/tools?after=-1", "", "after"},
		{"PUT", "/products/1", `{"price_cents": 1}`, "a product must have a name"},
		{"PUT", "/products/1", `{"name": "` + strings.Repeat("é", 201) + `"}`, "the name"},
		{"PUT", "/products/1", `{"name": "A"}` + strings.Repeat(" ", 5000), "the body"},
		{"PUT", "/products/1", `{"name": "A"} {}`, "the body"},
		{"PATCH", "/products/1", `{"price": 1}`, "the body"},
		{"PATCH", "/products/1", `{"price_cents": 1.5}`, "the body"},
		{"PATCH", "/products/1", `{"price_cents": -1}`, "price_cents"},
		{"PATCH", "/products/1", `{"name": ""}`, "the name"},
		{"PATCH", "/products/1", `{"slug": "a b", "category": "c"}`, "the slug"},
		{"PATCH", "/products/1", `{"category": "it's"}`, "the category"},
	} {
		a.expect(bad.method, bad.path, bad.body, "^400 "+bad.want)
	}
	for _, tenants := range [][]string{{""}, {"Acme"}, {"a:b"}, {longest + "x"}, {"a", "b"}} {
		s.as(t, tenants...).get("/products/1", "^400 .*[Tt]enant")
	}

	// The longest names fit their columns and tags.
	taken := fmt.Sprintf(`{"name": "A", "slug": %q, "category": %[1]q}`, longest)
	a.write("PUT", 1, taken)
	a.get("/slugs/"+longest, `"id":1,`)

	// These are enough refusals to open the breaker, if it counted either kind.
	for range 64 {
		a.expect("PUT", "/products/2", taken, "^409")
		a.expect("PATCH", "/products/2", `{"price_cents": 1}`, "^404")
	}
}

func testCheckout(t *testing.T, first, second instance) {
	a, b := first.as(t, "checkout"), second.as(t, "checkout")
	for price := range 20 {
		a.write("PUT", 1, fmt.Sprintf(`{"name": "Sandbag", "price_cents": %d}`, price))
		b.expect("POST", "/checkout/1", "", fmt.Sprintf(`^200 \{"charge_cents":%d\}`, price))
	}

	// A delivery is too quick to lose that race often, so see that the local copy is passed over.
	b.get("/products/1", "^200")
	localHits := func() int { return b.metric(`levee_cache_reads_total{cache="products",outcome="local"}`) }
	before := localHits()
	b.expect("POST", "/checkout/1", "", "^200")
	if localHits() != before {
		t.Error("checkout read the local tier")
	}
}

func testOutage(t *testing.T, s instance, redis *testserver.RedisServer) {
	a := s.as(t, "outage")
	a.write("PUT", 1, `{"name": "Sandbag", "price_cents": 450, "slug": "sandbag", "category": "flood"}`)
	a.get("/slugs/sandbag", "450")
	a.get("/slugs/pump", "^404")
	a.get("/categories/flood", "450")

	redis.Kill()
	a.write("PATCH", 1, `{"price_cents": 500}`)
	for _, path := range []string{"/products/1", "/slugs/sandbag", "/categories/flood"} {
		a.get(path, "^200 .*500")
	}
	a.expect("POST", "/checkout/1", "", "^200 .*500")
	a.write("PUT", 2, `{"name": "Pump", "slug": "pump", "category": "flood"}`)
	a.get("/slugs/pump", "Pump")
	a.get("/categories/flood", listing(1, 2))

	if err := s.stop(); !errors.Is(err, levee.ErrDeferred) {
		t.Errorf("stopping with an invalidation unsent gave %v", err)
	}
	if log, _ := os.ReadFile(s.logFile); !strings.Contains(string(log), "the invalidation waits for Redis") {
		t.Errorf("the log lacks the deferred write:\n%s", log)
	}
}

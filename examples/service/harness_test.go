package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/levee/levee/internal/testserver"
)

func TestMain(m *testing.M) {
	logging.Disable()
	testserver.Main(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An instance is one running shop.
type instance struct {
	url     string
	logFile string
	stop    func() error
}

func start(t *testing.T, dsn, redisURL string) instance {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- run(ctx, listener, dsn, redisURL, slog.New(slog.NewTextHandler(log, nil))) }()
	s := instance{"http://" + listener.Addr().String(), log.Name(), sync.OnceValue(func() error {
		defer log.Close()
		cancel()
		return <-done
	})}
	t.Cleanup(func() { _ = s.stop() })
	return s
}

// A client calls one instance, with an X-Tenant header for each of its tenants.
type client struct {
	instance
	t       *testing.T
	tenants []string
}

func (s instance) as(t *testing.T, tenants ...string) client { return client{s, t, tenants} }

// call returns the status and the body.
func (c client) call(method, path, body string) string {
	req, err := http.NewRequestWithContext(c.t.Context(), method, c.url+path, strings.NewReader(body))
	must(c.t, err)
	req.Header["X-Tenant"] = c.tenants
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		c.t.Fatal(err, c.stop())
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	must(c.t, err)
	return fmt.Sprint(resp.StatusCode, " ", string(text))
}

func (c client) expect(method, path, body, pattern string) {
	c.t.Helper()
	if got := c.call(method, path, body); !regexp.MustCompile(pattern).MatchString(got) {
		c.t.Fatalf("%s %s %s: got %s, want %s", method, path, body, got, pattern)
	}
}

func (c client) get(path, pattern string) {
	c.t.Helper()
	c.expect("GET", path, "", pattern)
}

// write changes a product, and expects that to succeed.
func (c client) write(method string, id int, body string) {
	c.t.Helper()
	c.expect(method, fmt.Sprint("/products/", id), body, "^204")
}

// await is for what another process, or the background, brings about.
func (c client) await(path, pattern string) {
	c.t.Helper()
	want := regexp.MustCompile(pattern)
	poll, deadline := time.Tick(10*time.Millisecond), time.After(20*time.Second)
	for !want.MatchString(c.call("GET", path, "")) {
		select {
		case <-poll:
		case <-deadline:
			c.get(path, pattern)
			return
		}
	}
}

func (c client) metric(series string) int {
	c.t.Helper()
	_, rest, _ := strings.Cut(c.call("GET", "/metrics", ""), "\n"+series+" ")
	figure, _, _ := strings.Cut(rest, "\n")
	n, err := strconv.Atoi(figure)
	must(c.t, err)
	return n
}

// loads counts the keys that each cache has taken from the database.
type loads struct{ products, slugs, pages int }

func loadsOf(clients ...client) (sum loads) {
	for _, c := range clients {
		sum.products += c.metric(`levee_cache_loaded_keys_total{cache="products"}`)
		sum.slugs += c.metric(`levee_cache_loaded_keys_total{cache="slugs"}`)
		sum.pages += c.metric(`levee_cache_loaded_keys_total{cache="pages"}`)
	}
	return sum
}

func (l loads) since(before loads) loads {
	return loads{l.products - before.products, l.slugs - before.slugs, l.pages - before.pages}
}

// listing is a pattern for a page with exactly the products from first to last, then any
// others that are named.
func listing(first, last int, others ...int) string {
	var products []string
	for id := first; id <= last; id++ {
		products = append(products, fmt.Sprintf(`\{"id":%d,[^}]*\}`, id))
	}
	for _, id := range others {
		products = append(products, fmt.Sprintf(`\{"id":%d,[^}]*\}`, id))
	}
	return `^200 \{"products":\[` + strings.Join(products, ",") + `\]`
}

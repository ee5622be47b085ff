package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/levee/levee"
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

type instance struct {
	t       *testing.T
	url     string
	logFile string
	stop    func() error
}

func start(t *testing.T, dsn, redisURL string) *instance {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- run(ctx, listener, dsn, redisURL, slog.New(slog.NewTextHandler(log, nil))) }()
	s := &instance{t, "http://" + listener.Addr().String(), log.Name(), sync.OnceValue(func() error {
		defer log.Close()
		cancel()
		return <-done
	})}
	t.Cleanup(func() { _ = s.stop() })
	return s
}

// call returns the status and the body.
func (s *instance) call(method, path, body string) string {
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(body))
	must(s.t, err)
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		s.t.Fatal(err, s.stop())
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	must(s.t, err)
	return fmt.Sprint(resp.StatusCode, " ", string(text))
}

func (s *instance) expect(method, path, body, pattern string) {
	s.t.Helper()
	if got := s.call(method, path, body); !regexp.MustCompile(pattern).MatchString(got) {
		s.t.Fatalf("%s %s: got %s, want %s", method, path, got, pattern)
	}
}

// await is for what another process, or the background, brings about.
func (s *instance) await(path, pattern string) {
	s.t.Helper()
	want := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(20 * time.Second); !want.MatchString(s.call("GET", path, "")); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.expect("GET", path, "", pattern)
		}
	}
}

func TestTwoInstancesShareWritesAndOutliveRedis(t *testing.T) {
	redis := testserver.Redis(t)
	u, err := url.Parse(testserver.MySQL(t).URL())
	must(t, err)
	dsn := fmt.Sprintf("%s@tcp(%s)%s", u.User, u.Host, u.Path)
	const filterInUse = `levee_filter_in_use\{cache="products"\} 1`

	a := start(t, dsn, redis.URL())
	a.expect("PUT", "/products/1", `{"name": "Sandbag", "price_cents": 450}`, "^204")
	b := start(t, dsn, redis.URL())
	b.await("/products/1", `^200 \{"name":"Sandbag","price_cents":450\}`)
	b.await("/metrics", filterInUse)
	b.expect("GET", "/products/2", "", "^404")
	b.await("/metrics", `levee_origin_fleet_processes\{origin="shop"\} 2`)

	a.expect("PUT", "/products/2", `{"name": "Pump", "price_cents": 9900}`, "^204")
	b.await("/products/2", "Pump")
	a.expect("DELETE", "/products/2", "", "^204")
	a.expect("GET", "/products/2", "", "^404")
	b.await("/products/2", "^404")
	a.expect("GET", "/products/0", "", "^400")
	a.expect("PUT", "/products/3", `{"price_cents": 1}`, "^400")
	a.await("/metrics", `levee_store_pending_writes 0`)
	must(t, b.stop())

	redis.Kill()
	a.expect("PUT", "/products/1", `{"name": "Sandbag", "price_cents": 500}`, "^204")
	a.expect("GET", "/products/1", "", "^200 .*500")
	if err := a.stop(); !errors.Is(err, levee.ErrDeferred) {
		t.Errorf("stopping with an invalidation unsent gave %v", err)
	}
	if log, _ := os.ReadFile(a.logFile); !strings.Contains(string(log), "the invalidation waits for Redis") {
		t.Errorf("the log lacks the deferred write:\n%s", log)
	}
}

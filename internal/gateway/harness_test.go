package gateway

import (
	"context"
	"database/sql"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/levee/levee/internal/testserver"
)

func TestMain(m *testing.M) {
	logging.Disable()
	testserver.Main(m)
}

var quiet = slog.New(slog.DiscardHandler)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

type env map[string]string

func (e env) lookup(name string) (string, bool) {
	value, set := e[name]
	return value, set
}

func tryOpen(t testing.TB, yaml string, vars env) (*gateway, error) {
	cfg, err := parseConfig("levee.yaml", []byte(yaml), vars.lookup)
	if err != nil {
		return nil, err
	}
	g, err := open(t.Context(), cfg, quiet)
	if err == nil {
		t.Cleanup(g.close)
	}
	return g, err
}

// A site is a gateway without a listener.
type site struct {
	*gateway
	http.Handler
}

func start(t testing.TB, yaml string, vars env) site {
	t.Helper()
	g, err := tryOpen(t, yaml, vars)
	must(t, err)
	return site{g, g.handler(tokens{})}
}

// do takes a request such as "GET /v1/user/1".
func (s site) do(request string, edits ...func(*http.Request)) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(request, " ")
	r, w := httptest.NewRequest(method, "http://127.0.0.1:8080"+target, nil), httptest.NewRecorder()
	for _, edit := range edits {
		edit(r)
	}
	s.ServeHTTP(w, r)
	return w
}

func (s site) expect(t testing.TB, request string, status int, inBody string, edits ...func(*http.Request)) http.Header {
	t.Helper()
	w := s.do(request, edits...)
	if w.Code != status || !strings.Contains(w.Body.String(), inBody) {
		t.Errorf("%.80s: got %d %s, want %d with %s", request, w.Code, w.Body, status, inBody)
	}
	return w.Header()
}

func header(name, value string) func(*http.Request) {
	return func(r *http.Request) { r.Header.Set(name, value) }
}

func execute(t testing.TB, db *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := db.ExecContext(t.Context(), statement)
		must(t, err)
	}
}

// users makes a SQLite file, and returns it with the variable DB set to its URL.
func users(t testing.TB) (*sql.DB, env) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "users.db")
	db, err := sql.Open("sqlite", file+"?_pragma=busy_timeout(5000)&_pragma=synchronous(off)")
	must(t, err)
	t.Cleanup(func() { db.Close() })
	execute(t, db, "CREATE TABLE users (code TEXT, name TEXT)",
		"INSERT INTO users VALUES ('u1', 'Ada'), ('u2', 'Bo'), ('a/b c+é', 'Odd'), ('twice', 'Cy'), ('twice', 'Di')")
	return db, env{"DB": "sqlite:" + file}
}

// usersConfig ends inside the cache, on line 8, so that a test can add settings.
const usersConfig = `origins:
  db:
    url: ${DB}
caches:
  user:
    origin: db
    query: SELECT name FROM users WHERE code = ?
    ttl: 1h
`

func writeFile(t testing.TB, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "levee.yaml")
	must(t, os.WriteFile(file, []byte(text), 0o600))
	return file
}

// listening runs a server, and returns its URL and a function that stops it.
func listening(t testing.TB, run func(context.Context, Options) error) (url string, stop func() error) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	ready, ended := make(chan string, 1), make(chan struct{})
	var err error
	go func() {
		defer close(ended)
		err = run(ctx, Options{Listen: "127.0.0.1:0", Log: quiet, Ready: func(url string) { ready <- url }})
	}()
	stop = func() error {
		cancel()
		<-ended
		return err
	}
	t.Cleanup(func() { _ = stop() })
	select {
	case url = <-ready:
	case <-ended:
		t.Fatal(err)
	}
	return url, stop
}

// fetch returns a status of 0 if there is no answer.
func fetch(url string) (status int, body string) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(data)
}

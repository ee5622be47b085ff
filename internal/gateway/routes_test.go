package gateway

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

func expectHeader(t *testing.T, h http.Header, name, want string) {
	t.Helper()
	if got := h.Get(name); got != want {
		t.Errorf("%s: %q, want %q", name, got, want)
	}
}

func TestReadsAreCachedUntilInvalidated(t *testing.T) {
	db, vars := users(t)
	s := start(t, usersConfig, vars)
	expectHeader(t, s.expect(t, "GET /v1/user/u1", 200, `{"name":"Ada"}`), "Cache-Status", "levee; fwd=miss")
	s.expect(t, "GET /v1/user/u2", 200, "Bo")
	execute(t, db, "UPDATE users SET name = 'New'")
	h := s.expect(t, "GET /v1/user/u1", 200, "Ada")
	expectHeader(t, h, "Cache-Status", "levee; hit; detail=local")
	expectHeader(t, h, "Content-Type", "application/json")
	if h.Get("Age") == "" {
		t.Error("no Age")
	}

	s.expect(t, "DELETE /v1/user/u1", 204, "")
	s.expect(t, "GET /v1/user/u1", 200, "New")
	// None of these may be taken for the request that clears the cache.
	s.expect(t, "DELETE /v1/user/", 400, "invalid_key")
	for _, rest := range []string{"?", "?keys=u1", "?key=u2&kye=u1", "?key=%", "/u2?key=u1", "?" + strings.Repeat("key=u2&", maxInvalidations+1)} {
		s.expect(t, "DELETE /v1/user"+rest, 400, "bad_request")
	}
	s.expect(t, "DELETE /v1/user?key=", 400, "invalid_key")
	s.expect(t, "DELETE /v1/user?key=u1&tag=t", 204, "")
	s.expect(t, "DELETE /v1/_tags", 400, "bad_request")
	expectHeader(t, s.expect(t, "GET /v1/_tags/t", 405, ""), "Allow", "DELETE")
	s.expect(t, "DELETE /v1/user/.", 204, "")
	s.expect(t, "GET /v1/user/u2", 200, "Bo")
	s.expect(t, "DELETE /v1/user", 204, "")
	s.expect(t, "GET /v1/user/u2", 200, "New")
}

func TestKeysAreOnlyEverData(t *testing.T) {
	_, vars := users(t)
	s := start(t, usersConfig, vars)
	s.expect(t, "GET /v1/user/"+url.PathEscape("a/b c+é"), 200, "Odd")
	s.expect(t, "GET /v1/user/"+url.PathEscape("' OR code = 'u1"), 404, "not_found")
	for _, key := range []string{"", "a%0D%0Ab", "%00", "%FF", strings.Repeat("k", 1025)} {
		s.expect(t, "GET /v1/user/"+key, 400, "invalid_key")
	}
	s.expect(t, "GET /v1/nobody/u1", 404, "unknown_cache")
	expectHeader(t, s.expect(t, "PUT /v1/user/u1", 405, ""), "Allow", "GET, HEAD, DELETE")
}

func TestPatternFilterAndPinsSpareTheDatabase(t *testing.T) {
	db, vars := users(t)
	s := start(t, usersConfig+"    key_pattern: u[0-9]\n    pins: [u1]\n    filter: {query: SELECT code FROM users UNION SELECT NULL}", vars)
	c := s.caches["user"]
	must(t, c.WaitSynced(t.Context()))
	eventually(t, "the pin is loaded", func() bool { return c.Stats().LocalEntries == 1 })
	s.expect(t, "GET /v1/user/u1", 200, "Ada")
	s.expect(t, "GET /v1/user/u1x", 400, "invalid_key")
	s.expect(t, "DELETE /v1/user/U1", 400, "invalid_key")
	s.expect(t, "GET /v1/user/u3", 404, "not_found")
	if stats := c.Stats(); stats.Loaded != 0 || stats.Filtered != 1 || stats.Pins != 1 {
		t.Errorf("%+v", stats)
	}
	execute(t, db, "INSERT INTO users VALUES ('u3', 'Eve')")
	s.expect(t, "DELETE /v1/user/u3", 204, "")
	s.expect(t, "GET /v1/user/u3", 200, "Eve")
}

func TestBatchAccountsForEveryKey(t *testing.T) {
	_, vars := users(t)
	s := start(t, usersConfig, vars)
	s.expect(t, "GET /v1/user?key=u2&key=u1&key=u1&key=u9&key=twice&key=", 200,
		`{"values":{"u1":{"name":"Ada"},"u2":{"name":"Bo"}},"not_found":["u9"],"failed":{"":{"status":400,`)
	s.expect(t, "GET /v1/user?key=u1&key=twice", 200, `"failed":{"twice":{"status":502,`)
	s.expect(t, "GET /v1/user?key=twice", 502, "origin_failed")
	s.expect(t, "GET /v1/user?key=twice&key=", 502, "origin_failed")
	s.expect(t, "GET /v1/user?"+strings.Repeat("key=u1&", maxBatch), 200, "Ada")
	for _, query := range []string{"", "?keys=u1", "?key=u1&key=%", "?key=%FF", "?" + strings.Repeat("key=u1&", maxBatch+1)} {
		s.expect(t, "GET /v1/user"+query, 400, "1 to 100 keys")
	}
}

func TestManyRowsAreAnArray(t *testing.T) {
	_, vars := users(t)
	s := start(t, usersConfig+"    rows: many", vars)
	s.expect(t, "GET /v1/user/twice", 200, `[{"name":"Cy"},{"name":"Di"}]`)
	s.expect(t, "GET /v1/user/u9", 404, "not_found")
}

func TestFailuresGiveAwayNoSQL(t *testing.T) {
	db, vars := users(t)
	s := start(t, usersConfig, vars)
	s.expect(t, "GET /v1/user/twice", 502, "origin_failed")
	if n := s.databases["db"].origin.Stats().Failures; n != 0 {
		t.Errorf("the breaker counted %d failures for one key's data", n)
	}
	execute(t, db, "DROP TABLE users")
	if w := s.do("GET /v1/user/u1"); w.Code != 502 || strings.Contains(w.Body.String(), "users") {
		t.Errorf("%d %s", w.Code, w.Body)
	}
}

func TestOneKeysDataDoesNotCountAgainstTheDatabase(t *testing.T) {
	db, vars := users(t)
	execute(t, db, "INSERT INTO users VALUES ('latin', CAST(x'636166e9' AS TEXT))")
	for key, column := range map[string]string{"u1": "json(name)", "latin": "name"} {
		s := start(t, strings.Replace(usersConfig, "name", column, 1), vars)
		s.expect(t, "GET /v1/user/"+key, 502, "origin_failed")
		if n := s.databases["db"].origin.Stats().Failures; n != 0 {
			t.Errorf("%s: the breaker counted %d failures", column, n)
		}
	}
}

func TestAKeyThatFullTextSearchRefusesDoesNotCountAgainstTheDatabase(t *testing.T) {
	db, vars := users(t)
	execute(t, db, "CREATE VIRTUAL TABLE words USING fts5(name)")
	s := start(t, strings.Replace(usersConfig, "users WHERE code =", "words WHERE words MATCH", 1), vars)
	s.expect(t, "GET /v1/user/t-shirt", 502, "origin_failed")
	if n := s.databases["db"].origin.Stats().Failures; n != 0 {
		t.Errorf("the breaker counted %d failures", n)
	}
}

func TestTheDashboardShowsNoVariablesValue(t *testing.T) {
	db, vars := users(t)
	vars["TABLE"] = "users"
	s := start(t, strings.Replace(usersConfig, "FROM users", "FROM ${TABLE}", 1), vars)
	execute(t, db, "DROP TABLE users")
	s.expect(t, "GET /v1/user/u1", 502, "origin_failed")
	s.expect(t, "GET /dashboard/?format=json", 200, "no such table: ${TABLE}")
	if n := s.databases["db"].origin.Stats().Failures; n != 1 {
		t.Errorf("the breaker counted %d failures for a table that has gone", n)
	}
}

func TestAFilterQueryWithTwoColumnsIsNamed(t *testing.T) {
	_, vars := users(t)
	s := start(t, usersConfig+"    filter:\n      query: SELECT * FROM users", vars)
	l := loader{cacheConfig: s.caches["user"].config, db: s.databases["db"], running: t.Context()}
	if err := l.scanKeys(nil); err == nil || !strings.Contains(err.Error(), "has 2 columns") {
		t.Error(err)
	}
}

// occupy takes one of the origin's permits until release is called.
func occupy(t *testing.T, d *database) (release func()) {
	held, free, done := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		done <- d.origin.Do(t.Context(), func(context.Context) error { close(held); <-free; return nil })
	}()
	<-held
	return func() { close(free); must(t, <-done) }
}

func TestShedReadsGetAStaleCopyOrRetryAfter(t *testing.T) {
	_, vars := users(t)
	yaml := strings.NewReplacer("${DB}", "${DB}\n    max_loads: 1\n    max_queue: off", "1h", "200ms\n    stale_if_error: 1h\n    refresh_ahead: off").Replace(usersConfig)
	s := start(t, yaml, vars)
	s.expect(t, "GET /v1/user/u1", 200, "Ada")
	defer occupy(t, s.databases["db"])()
	expectHeader(t, s.expect(t, "GET /v1/user/u2", 503, "overloaded"), "Retry-After", "1")
	eventually(t, "the copy is stale", func() bool {
		return s.expect(t, "GET /v1/user/u1", 200, "Ada").Get("Cache-Status") == "levee; hit; detail=stale"
	})
}

func TestTokenGuardsAllButHealth(t *testing.T) {
	_, vars := users(t)
	s := start(t, usersConfig, vars)
	s.Handler = s.handler(tokens{full: "s3:cret"})
	s.expect(t, "GET /healthz", 200, "ok")
	for _, request := range []string{"GET /v1/user/u1", "DELETE /v1/user", "GET /metrics", "GET /dashboard/"} {
		if h := s.expect(t, request, 401, "unauthorized"); !strings.HasPrefix(h.Get("WWW-Authenticate"), "Basic ") {
			t.Errorf("%s would not make a browser ask", request)
		}
		for token, admitted := range map[string]bool{"s3:cret": true, "s3:cre": false, "": false} {
			bearer := s.do(request, func(r *http.Request) { r.Host = "cache.example"; r.Header.Set("Authorization", "bearer "+token) })
			basic := s.do(request, func(r *http.Request) { r.SetBasicAuth("anyone", token) })
			if bearer.Code != basic.Code || (bearer.Code < 300) != admitted {
				t.Errorf("%s with %q: %d as Bearer, %d as Basic", request, token, bearer.Code, basic.Code)
			}
		}
	}
}

func TestWithoutATokenOnlyLoopbackNamesAreServed(t *testing.T) {
	_, vars := users(t)
	s := start(t, usersConfig, vars)
	for host, want := range map[string]int{
		"localhost:8080": 200, "127.0.0.1": 200, "[::1]:8080": 200,
		"page.example:8080": 403, "localhost.example": 403, "127.0.0.1.example": 403, "": 403,
	} {
		if w := s.do("GET /v1/user/u1", func(r *http.Request) { r.Host = host }); w.Code != want {
			t.Errorf("Host %q: %d, want %d", host, w.Code, want)
		}
	}
}

func TestMetricsAndDashboardShowTheCachesAndPools(t *testing.T) {
	_, vars := users(t)
	s := start(t, usersConfig+"dashboard: {hide_keys: true}", vars)
	s.expect(t, "GET /metrics", 200, `cache="user"`)
	s.expect(t, "GET /metrics", 200, `go_sql_max_open_connections{db_name="db"} 32`)
	s.expect(t, "GET /dashboard/?format=json", 200, `"hide_keys":true`)
	s.expect(t, "GET /", 302, "")
}

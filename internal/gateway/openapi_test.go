package gateway

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	"github.com/levee/levee/internal/testserver"
)

// Each answer must fit the description, and each answer in the description must have been given.
func TestOpenAPIDescribesTheRealAnswers(t *testing.T) {
	t.Parallel()
	_, vars := users(t)
	redis := testserver.Redis(t)
	vars["REDIS"] = redis.URL()
	s := start(t, `redis: {url: "${REDIS}", timeout: 10s}
origins:
  db: {url: "${DB}", max_loads: 1, max_queue: off}
caches:
  one: {origin: db, ttl: 1h, query: "SELECT name FROM users WHERE code = ?"}
  two: {origin: db, ttl: 1h, key: [a, b], query: "SELECT name FROM users WHERE ? = 'a' AND code = ?"}
`, vars)
	open := s.Handler
	s.Handler = s.handler(tokens{full: "full", read: "read"})
	authorized := header("Authorization", "Bearer full")
	doc, err := openapi3.NewLoader().LoadFromData(s.do("GET /openapi.yaml", authorized).Body.Bytes())
	must(t, err)
	must(t, doc.Validate(t.Context()))

	given := map[string]bool{}
	check := func(method, path string, w *httptest.ResponseRecorder) {
		t.Helper()
		given[fmt.Sprint(method, " ", path, " ", w.Code)] = true
		item := doc.Paths.Value(path)
		err := openapi3filter.ValidateResponse(t.Context(), &openapi3filter.ResponseValidationInput{
			RequestValidationInput: &openapi3filter.RequestValidationInput{
				Request: httptest.NewRequest(method, "/", nil),
				Route:   &routers.Route{Spec: doc, Path: path, PathItem: item, Method: method, Operation: item.GetOperation(method)},
			},
			Status: w.Code, Header: w.Header(), Body: io.NopCloser(w.Body), Options: &openapi3filter.Options{IncludeResponseStatus: true},
		})
		if err != nil {
			t.Errorf("%s %s, %d: %v", method, path, w.Code, err)
		}
	}
	targets := map[string]string{ // a key follows each
		"/v1/{cache}/{key}": "/v1/one/", "/v1/{cache}/{first}/{second}": "/v1/two/a/", "/v1/{cache}": "/v1/one?key=&key=",
		"/v1/_tags/{tag}": "/v1/_tags/", "/v1/_tags": "/v1/_tags?tag=",
	}
	each := func(method, key string, edits ...func(*http.Request)) {
		t.Helper()
		for path, target := range targets {
			if doc.Paths.Value(path).GetOperation(method) != nil {
				edits := append([]func(*http.Request){authorized}, edits...)
				check(method, path, s.do(method+" "+target+key, edits...))
				check(method, path, s.do(method+" "+strings.Replace(target, "key=&", "", 1)+key, edits...))
			}
		}
	}

	for _, key := range []string{"u1", "absent", "twice", "", "%FF"} {
		each("GET", key)
		each("DELETE", key)
	}
	each("GET", "u1", header("If-None-Match", "*"))
	each("GET", "cold", header("Cache-Control", "only-if-cached"))
	for _, method := range []string{"GET", "DELETE"} {
		each(method, "u1", header("Authorization", "Bearer wrong"))
		each(method, "u1", header("Authorization", "Bearer read"))
		each(method, "u1", func(r *http.Request) {
			r.URL.Path = strings.NewReplacer("one", "none", "two", "none").Replace(r.URL.Path)
		})
	}
	check("GET", "/healthz", s.do("GET /healthz"))
	check("GET", "/metrics", s.do("GET /metrics"))
	check("GET", "/metrics", s.do("GET /metrics", authorized))

	s.Handler = open
	elsewhere := func(r *http.Request) { r.Host = "page.example" }
	each("GET", "u1", elsewhere)
	check("GET", "/metrics", s.do("GET /metrics", elsewhere))
	redis.Kill()
	each("DELETE", "u1")
	s.close()
	each("GET", "u1")
	each("DELETE", "u1")

	for path, item := range doc.Paths.Map() {
		for method, operation := range item.Operations() {
			for status := range operation.Responses.Map() {
				if !given[method+" "+path+" "+status] {
					t.Errorf("%s %s has never answered %s", method, path, status)
				}
			}
		}
	}
}

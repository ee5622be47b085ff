package gateway

import (
	_ "embed" // for the description
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/levee/levee"
)

//go:embed openapi.yaml
var openAPI []byte

// handler serves every route. Without tokens it admits whoever uses a loopback name.
func (g *gateway) handler(t tokens) http.Handler {
	others := http.NewServeMux()
	if g.monitors.metrics != nil {
		others.Handle("GET /metrics", g.monitors.metrics)
	}
	others.Handle("GET /dashboard/", g.monitors.dashboard)
	hasAPI := len(g.caches) > 0 // levee follow and levee dashboard have none
	if hasAPI {
		others.HandleFunc("GET /openapi.yaml", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/yaml")
			_, _ = w.Write(openAPI)
		})
	}
	others.Handle("GET /{$}", http.RedirectHandler("dashboard/", http.StatusFound))
	admit := newGuard(t)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// ServeMux would clean the path, and so redirect a DELETE of the key "." to the
		// one that clears the cache.
		switch rest, isAPI := strings.CutPrefix(r.URL.Path, "/v1/"); {
		case r.URL.Path == "/healthz":
			_, _ = io.WriteString(w, "ok\n")
		case !admit(w, r):
		case isAPI && hasAPI:
			g.serveAPI(w, r, rest)
		default:
			others.ServeHTTP(w, r)
		}
	})
}

// tagsName stands where a cache's name would. No cache can have it.
const tagsName = "_tags"

func (g *gateway) serveAPI(w http.ResponseWriter, r *http.Request, path string) {
	name, rest, hasRest := strings.Cut(path, "/")
	switch c := g.caches[name]; {
	case name == tagsName && r.Method == http.MethodDelete:
		g.deleteTags(w, r, rest, hasRest)
	case name == tagsName:
		refuseMethod(w, "DELETE")
	case c == nil:
		unknownCache.write(w)
	case r.Method == http.MethodDelete:
		g.deleteInCache(w, r, c, rest, hasRest)
	case !reads(r):
		refuseMethod(w, "GET, HEAD, DELETE")
	default:
		if how, err := c.readingFor(r); err != nil {
			badRequest(err.Error()).write(w)
		} else if hasRest {
			g.read(w, r, c, how, c.config.key.inPath(r.URL, rest))
		} else {
			g.readBatch(w, r, c, how)
		}
	}
}

func reads(r *http.Request) bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

// Header values are shared between answers, so that a hit allocates none.
var (
	jsonType = []string{"application/json"}
	noStore  = []string{"no-store"} // a cache downstream would not hear of invalidations

	hitLocal = []string{"levee; hit; detail=local"}
	hitRedis = []string{"levee; hit; detail=redis"}
	hitStale = []string{"levee; hit; detail=stale"}
	missed   = []string{"levee; fwd=miss"}
)

func beginJSON(w http.ResponseWriter) http.Header {
	h := w.Header()
	h["Content-Type"], h["Cache-Control"], h["Date"] = jsonType, noStore, dateHeader(time.Now())
	return h
}

func (g *gateway) read(w http.ResponseWriter, r *http.Request, c *cache, how reading, key string) {
	result, err := how.Lookup(how.ctx, key)
	if c.config.emptyOK && errors.Is(err, levee.ErrNotFound) {
		result.Value, err = emptyList, nil
	}
	h := beginJSON(w)
	if err == nil || errors.Is(err, levee.ErrNotFound) {
		h["Age"] = ageHeader(result.Age)
		h["Cache-Status"] = cacheStatus(result)
	}
	if err != nil {
		g.refusalFor(r, c, err).write(w)
	} else if !notModified(w, r, result.Value.etag) {
		_, _ = w.Write(result.Value.body) // an error means that the client has gone
	}
}

// cacheStatus follows RFC 9211. It leaves out the key, which is the user's text.
func cacheStatus(result levee.Result[value]) []string {
	switch {
	case result.Stale:
		return hitStale
	case result.Source == levee.FromLocal:
		return hitLocal
	case result.Source == levee.FromRedis:
		return hitRedis
	}
	return missed
}

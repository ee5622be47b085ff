package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/levee/levee"
)

// maxBatch is the most keys in one request.
const maxBatch = 100

// handler serves every route. An empty token admits whoever uses a loopback name.
func (g *gateway) handler(token string) http.Handler {
	others := http.NewServeMux()
	others.Handle("GET /metrics", g.monitors.metrics)
	others.Handle("GET /dashboard/", g.monitors.dashboard)
	others.Handle("GET /{$}", http.RedirectHandler("dashboard/", http.StatusFound))
	admit := newGuard(token)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// ServeMux would clean the path, and so redirect a DELETE of the key "." to the
		// one that clears the cache.
		switch rest, isAPI := strings.CutPrefix(r.URL.Path, "/v1/"); {
		case r.URL.Path == "/healthz":
			_, _ = io.WriteString(w, "ok\n")
		case !admit(w, r):
		case isAPI:
			g.serveAPI(w, r, rest)
		default:
			others.ServeHTTP(w, r)
		}
	})
}

func (g *gateway) serveAPI(w http.ResponseWriter, r *http.Request, path string) {
	name, key, hasKey := strings.Cut(path, "/")
	c := g.caches[name]
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case c == nil:
		unknownCache.write(w)
	case reads && hasKey:
		g.read(w, r, c, key)
	case reads:
		g.readBatch(w, r, c)
	case r.Method != http.MethodDelete:
		w.Header().Set("Allow", "GET, HEAD, DELETE")
		wrongMethod.write(w)
	case r.URL.RawQuery != "" || r.URL.ForceQuery:
		badRequest("DELETE takes no query; put one key in the path, or none to clear the cache").write(w)
	case !hasKey:
		g.answerWrite(w, r, c, c.InvalidateAll(r.Context()))
	case !c.config.validKey(key):
		invalidKey.write(w)
	default:
		g.answerWrite(w, r, c, c.Invalidate(r.Context(), key))
	}
}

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
	h["Content-Type"], h["Cache-Control"] = jsonType, noStore
	return h
}

func (g *gateway) read(w http.ResponseWriter, r *http.Request, c *cache, key string) {
	result, err := c.Lookup(r.Context(), key)
	h := beginJSON(w)
	if err == nil || errors.Is(err, levee.ErrNotFound) {
		h["Age"] = []string{strconv.FormatInt(int64(result.Age/time.Second), 10)}
		h["Cache-Status"] = cacheStatus(result)
	}
	if err != nil {
		g.refusalFor(r, c, err).write(w)
		return
	}
	_, _ = w.Write(result.Value) // an error means that the client has gone
}

// cacheStatus follows RFC 9211. It leaves out the key, which is the user's text.
func cacheStatus(result levee.Result[[]byte]) []string {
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

// A batch has each key that was asked for in exactly one of its fields.
type batch struct {
	Values   map[string]json.RawMessage `json:"values"`
	NotFound []string                   `json:"not_found"`
	Failed   map[string]refusal         `json:"failed"`
}

func (g *gateway) readBatch(w http.ResponseWriter, r *http.Request, c *cache) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	keys := query["key"]
	if err != nil || len(query) != 1 || len(keys) == 0 || len(keys) > maxBatch || !utf8.ValidString(strings.Join(keys, " ")) {
		badRequest(fmt.Sprintf("give 1 to %d keys in percent-encoded UTF-8, as ?key=a&key=b", maxBatch)).write(w)
		return
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)

	values, err := c.GetMany(r.Context(), keys)
	var failed map[string]error
	if partial, ok := errors.AsType[*levee.BatchError[string]](err); ok {
		failed = partial.Failed
	} else if err != nil {
		g.refusalFor(r, c, err).write(w)
		return
	}

	answer := batch{Values: map[string]json.RawMessage{}, NotFound: []string{}, Failed: map[string]refusal{}}
	for _, key := range keys {
		switch {
		case values[key] != nil:
			answer.Values[key] = values[key]
		case failed[key] != nil:
			answer.Failed[key] = g.refusalFor(r, c, failed[key])
		case !c.config.validKey(key):
			answer.Failed[key] = invalidKey
		default:
			answer.NotFound = append(answer.NotFound, key)
		}
	}
	if len(failed) > 0 && len(answer.Failed) == len(keys) { // so that what watches statuses sees an outage
		answer.Failed[slices.Min(slices.Collect(maps.Keys(failed)))].write(w)
		return
	}
	beginJSON(w)
	_ = json.NewEncoder(w).Encode(answer)
}

func (g *gateway) answerWrite(w http.ResponseWriter, r *http.Request, c *cache, err error) {
	switch {
	case err == nil:
		w.WriteHeader(http.StatusNoContent)
	case errors.Is(err, levee.ErrDeferred):
		w.WriteHeader(http.StatusAccepted)
	default:
		g.refusalFor(r, c, err).write(w)
	}
}

package gateway

// This file answers DELETE.

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/tags"
)

// maxInvalidations is the most keys and tags in one request.
const maxInvalidations = 1000

// An invalidation is of keys of one cache, by their text, and of tags.
type invalidation struct {
	c          *cache // nil if there are only tags
	keys, tags []string
}

// deleteInCache takes one key in the path, or keys and tags in the query. With neither, it clears the cache.
func (g *gateway) deleteInCache(w http.ResponseWriter, r *http.Request, c *cache, rest string, hasKey bool) {
	switch hasQuery := r.URL.RawQuery != "" || r.URL.ForceQuery; {
	case hasKey && hasQuery:
		badRequest("put one key in the path, or several in the query, and not both").write(w)
	case hasKey:
		g.invalidate(w, r, invalidation{c: c, keys: []string{c.config.key.inPath(r.URL, rest)}})
	case hasQuery:
		g.invalidateQuery(w, r, c)
	default:
		answerWrite(w, c.InvalidateAll(r.Context()))
	}
}

func (g *gateway) deleteTags(w http.ResponseWriter, r *http.Request, tag string, hasTag bool) {
	switch {
	case !hasTag:
		g.invalidateQuery(w, r, nil)
	case r.URL.RawQuery != "" || r.URL.ForceQuery:
		badRequest("put one tag in the path, or several in the query, and not both").write(w)
	default:
		g.invalidate(w, r, invalidation{tags: []string{tag}})
	}
}

// invalidateQuery never takes an empty list, or one under a mistyped name, for the whole cache.
func (g *gateway) invalidateQuery(w http.ResponseWriter, r *http.Request, c *cache) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	v, usage := invalidation{c: c, tags: query["tag"]}, "tags, as ?tag=a&tag=b"
	delete(query, "tag")
	if c != nil {
		usage = "keys and tags, as ?key=a&key=b&tag=c"
		for _, spelling := range query["key"] {
			v.keys = append(v.keys, c.config.key.named(spelling))
		}
		delete(query, "key")
	}
	if n := len(v.keys) + len(v.tags); err != nil || len(query) > 0 || n == 0 || n > maxInvalidations {
		badRequest(fmt.Sprintf("nothing was invalidated; give 1 to %d percent-encoded %s", maxInvalidations, usage)).write(w)
		return
	}
	g.invalidate(w, r, v)
}

// invalidate carries out all that is valid, since the rows have changed whatever the answer is.
// Keys go first, as a filter must know of a new row before a list that shows it is reloaded.
func (g *gateway) invalidate(w http.ResponseWriter, r *http.Request, v invalidation) {
	keys := slices.DeleteFunc(slices.Clone(v.keys), func(text string) bool { return !v.c.config.key.valid(text) })
	names := slices.DeleteFunc(slices.Clone(v.tags), func(tag string) bool { return tags.Check(tag) != nil })
	var err error
	if len(keys) > 0 {
		err = v.c.Invalidate(r.Context(), keys...)
	}
	if len(names) > 0 {
		err = errors.Join(err, g.invalidateTags(r.Context(), names))
	}
	switch {
	case errors.Is(err, levee.ErrClosed):
		shuttingDown.write(w)
	case len(keys) < len(v.keys):
		invalidKey.write(w)
	case len(names) < len(v.tags):
		invalidTag.write(w)
	default:
		answerWrite(w, err)
	}
}

func (g *gateway) invalidateTags(ctx context.Context, names []string) (err error) {
	if g.store != nil {
		return g.store.InvalidateTags(ctx, names...)
	}
	for _, c := range g.caches {
		if c.config.tags != nil {
			err = errors.Join(err, c.InvalidateTags(ctx, names...))
		}
	}
	return err
}

// answerWrite takes the result of a valid write, which is either done, deferred or too late.
func answerWrite(w http.ResponseWriter, err error) {
	switch {
	case err == nil:
		w.WriteHeader(http.StatusNoContent)
	case errors.Is(err, levee.ErrDeferred):
		w.WriteHeader(http.StatusAccepted)
	default:
		shuttingDown.write(w)
	}
}

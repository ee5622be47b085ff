package gateway

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/zeebo/xxh3"
)

// A value is the body of an answer, and its ETag as a header holds that. The cache keeps both,
// so a hit neither encodes nor hashes anything.
type value struct {
	body []byte
	etag []string
}

// newValue makes the ETag from the body alone, so every gateway gives the same one, and a
// reload that finds no change keeps it.
func newValue(body []byte) value { return value{body, etagOf(xxh3.Hash128(body))} }

func etagOf(digest xxh3.Uint128) []string { return []string{fmt.Sprintf(`"%x"`, digest.Bytes())} }

// bodyCodec stores only the body in Redis.
type bodyCodec struct{}

func (bodyCodec) Marshal(v value) ([]byte, error)      { return v.body, nil }
func (bodyCodec) Unmarshal(body []byte) (value, error) { return newValue(body), nil }

// notModified sets the ETag, and answers with 304 if the client has that body already.
func notModified(w http.ResponseWriter, r *http.Request, etag []string) bool {
	w.Header()["Etag"] = etag
	for _, line := range r.Header["If-None-Match"] {
		// The quotes are part of etag, so it cannot match a piece of another.
		if line == "*" || strings.Contains(line, etag[0]) {
			w.WriteHeader(http.StatusNotModified)
			return true
		}
	}
	return false
}

// emptyList answers for a key without rows, in a cache with empty: ok. The cache itself keeps a
// not-found, so that made-up keys evict no value, and a filter can refuse them.
var emptyList = newValue([]byte("[]\n"))

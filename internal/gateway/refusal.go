package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/levee/levee"
)

// A refusal is an answer without a value. Its text is fixed, so that no SQL, secret
// or key gets into it.
type refusal struct {
	Status  int    `json:"status"`
	Code    string `json:"error"`
	Message string `json:"message"`
}

var (
	invalidKey    = refusal{http.StatusBadRequest, "invalid_key", "the key does not have the form of this cache's keys"}
	invalidTag    = refusal{http.StatusBadRequest, "invalid_tag", "a tag has 1 to 256 bytes"}
	unauthorized  = refusal{http.StatusUnauthorized, "unauthorized", "send the token as a Bearer token, or as the password of Basic authentication"}
	forbiddenHost = refusal{http.StatusForbidden, "forbidden_host", "without a token, the host must be localhost or a loopback address"}
	readOnly      = refusal{http.StatusForbidden, "read_only", "this token cannot invalidate"}
	notFound      = refusal{http.StatusNotFound, "not_found", "the key has no value"}
	unknownCache  = refusal{http.StatusNotFound, "unknown_cache", "no cache has this name"}
	originFailed  = refusal{http.StatusBadGateway, "origin_failed", "the query failed; the gateway's log has the cause"}
	overloaded    = refusal{http.StatusServiceUnavailable, "overloaded", "the read was shed to protect the database"}
	shuttingDown  = refusal{http.StatusServiceUnavailable, "shutting_down", "the gateway is stopping"}
	notCached     = refusal{http.StatusGatewayTimeout, "not_cached", "the value is not cached, and the request has only-if-cached"}
	originTimeout = refusal{http.StatusGatewayTimeout, "origin_timeout", "the query took too long"}
)

func badRequest(message string) refusal {
	return refusal{http.StatusBadRequest, "bad_request", message}
}

func refuseMethod(w http.ResponseWriter, allowed string) {
	w.Header().Set("Allow", allowed)
	refusal{http.StatusMethodNotAllowed, "method_not_allowed", "this path takes only " + allowed}.write(w)
}

func (f refusal) write(w http.ResponseWriter) {
	h := beginJSON(w)
	if f.Status == http.StatusServiceUnavailable {
		h.Set("Retry-After", "1")
	}
	w.WriteHeader(f.Status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(f)
}

// refusalFor also logs a failure of the origin, though not each one of a flood.
func (g *gateway) refusalFor(r *http.Request, c *cache, err error) refusal {
	switch {
	case errors.Is(err, levee.ErrNotFound):
		return notFound
	case errors.Is(err, levee.ErrInvalidKey):
		return invalidKey
	case errors.Is(err, levee.ErrOverloaded):
		return overloaded
	case errors.Is(err, levee.ErrNotCached):
		return notCached
	case errors.Is(err, levee.ErrClosed):
		return shuttingDown
	}
	if r.Context().Err() == nil {
		// The error may quote the key, so it goes in an attribute, which slog escapes.
		c.logFailure.Do(func() {
			g.log.Warn("levee: a load failed", "cache", c.Name(), "error", err.Error())
		})
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return originTimeout
	}
	return originFailed
}

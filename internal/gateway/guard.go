package gateway

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// A guard reports whether a request may go on, and answers it if not.
type guard func(http.ResponseWriter, *http.Request) bool

// tokens are empty unless they are set. There is no read token without a full one.
type tokens struct{ full, read string }

func newGuard(t tokens) guard {
	if t.full == "" {
		return admitLoopbackHost
	}
	// These are digests, so that the time does not tell the length.
	full, read := sha256.Sum256([]byte(t.full)), sha256.Sum256([]byte(t.read))
	return func(w http.ResponseWriter, r *http.Request) bool {
		switch got := sha256.Sum256([]byte(offeredToken(r))); {
		case subtle.ConstantTimeCompare(got[:], full[:]) == 1:
			return true
		case t.read != "" && subtle.ConstantTimeCompare(got[:], read[:]) == 1:
			if !reads(r) {
				readOnly.write(w)
			}
			return reads(r)
		}
		w.Header()["Www-Authenticate"] = []string{`Basic realm="levee", charset="UTF-8"`, `Bearer realm="levee"`}
		unauthorized.write(w)
		return false
	}
}

// offeredToken takes Basic too, which is what a browser can ask its user for.
func offeredToken(r *http.Request) string {
	if scheme, token, _ := strings.Cut(firstOf(r.Header["Authorization"]), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimLeft(token, " ")
	}
	_, password, _ := r.BasicAuth()
	return password
}

// admitLoopbackHost stops DNS rebinding: a web page can point its own name at
// 127.0.0.1, but its requests still carry that name.
func admitLoopbackHost(w http.ResponseWriter, r *http.Request) bool {
	host := (&url.URL{Host: r.Host}).Hostname()
	if strings.EqualFold(host, "localhost") {
		return true
	}
	if addr, err := netip.ParseAddr(host); err == nil && addr.IsLoopback() {
		return true
	}
	forbiddenHost.write(w)
	return false
}

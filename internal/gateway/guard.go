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

func newGuard(token string) guard {
	if token == "" {
		return admitLoopbackHost
	}
	want := sha256.Sum256([]byte(token)) // digests, so that the time does not tell the length
	return func(w http.ResponseWriter, r *http.Request) bool {
		got := sha256.Sum256([]byte(offeredToken(r)))
		if subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
			return true
		}
		w.Header()["Www-Authenticate"] = []string{`Basic realm="levee", charset="UTF-8"`, `Bearer realm="levee"`}
		unauthorized.write(w)
		return false
	}
}

// offeredToken takes Basic too, which is what a browser can ask its user for.
func offeredToken(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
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

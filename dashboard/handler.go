package dashboard

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
)

// ServeHTTP answers GET and HEAD with the page, or with the JSON if the query has
// format=json. With since=T, in Unix milliseconds, the JSON has only later samples.
// With view=fleet, either is about every process on the Store's Redis.
//
// The path is ignored, and the page asks for nothing but its own URL, so d can be
// mounted anywhere, with or without a final slash or [http.StripPrefix].
func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", thePage().policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")

	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the dashboard is read-only", http.StatusMethodNotAllowed)
		return
	}
	if d.running.Err() != nil {
		http.Error(w, "the dashboard is closed", http.StatusServiceUnavailable)
		return
	}
	query := r.URL.Query()
	shown := cmp.Or(view(query.Get("view")), d.views[0])
	if !slices.Contains(d.views, shown) {
		http.Error(w, fmt.Sprintf("view must be one of %v, or left out; that of the fleet needs Redis", d.views), http.StatusBadRequest)
		return
	}

	switch query.Get("format") {
	case "":
		send(w, r, "text/html; charset=utf-8", thePage().html)
	case "json":
		d.serveJSON(w, r, shown, query.Get("since"))
	default:
		http.Error(w, "format must be json, or left out", http.StatusBadRequest)
	}
}

func (d *Dashboard) serveJSON(w http.ResponseWriter, r *http.Request, shown view, since string) {
	after, err := strconv.ParseInt(cmp.Or(since, "0"), 10, 64)
	if err != nil {
		http.Error(w, "since must be a time in Unix milliseconds", http.StatusBadRequest)
		return
	}
	body, err := json.Marshal(d.reportOf(r.Context(), shown, instant(after)))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	send(w, r, "application/json", append(body, '\n'))
}

func send(w http.ResponseWriter, r *http.Request, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	if r.Method != http.MethodHead {
		_, _ = w.Write(body) // fails only if the client has gone
	}
}

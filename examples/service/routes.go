package main

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/levee/levee"
)

var errBadProduct = errors.New("the body must be JSON, with a name of 1 to 200 characters and price_cents of 0 or more")

func routes(products *catalogue, metrics prometheus.Gatherer, log *slog.Logger) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))

	handle := func(method string, do func(w http.ResponseWriter, r *http.Request, id int64) error) {
		mux.HandleFunc(method+" /products/{id}", func(w http.ResponseWriter, r *http.Request) {
			id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
			if err != nil || id <= 0 {
				http.Error(w, "the id must be a positive integer", http.StatusBadRequest)
			} else if err := do(w, r, id); err != nil {
				fail(w, r, err, log)
			}
		})
	}
	handle(http.MethodGet, func(w http.ResponseWriter, r *http.Request, id int64) error {
		result, err := products.cache.Lookup(r.Context(), id)
		if err != nil {
			return err
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Age", strconv.Itoa(int(result.Age.Seconds())))
		_ = json.NewEncoder(w).Encode(result.Value) // it fails only if the client has gone
		return nil
	})
	handle(http.MethodPut, func(w http.ResponseWriter, r *http.Request, id int64) error {
		var p product
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4<<10)).Decode(&p)
		// What the database would refuse must not reach it: its errors count towards the breaker.
		if err != nil || p.Name == "" || utf8.RuneCountInString(p.Name) > 200 || p.PriceCents < 0 {
			return errBadProduct
		}
		return noContent(w, products.put(r.Context(), id, p))
	})
	handle(http.MethodDelete, func(w http.ResponseWriter, r *http.Request, id int64) error {
		return noContent(w, products.remove(r.Context(), id))
	})
	return mux
}

func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func fail(w http.ResponseWriter, r *http.Request, err error, log *slog.Logger) {
	switch {
	case errors.Is(err, errBadProduct):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case errors.Is(err, levee.ErrNotFound):
		http.Error(w, "no such product", http.StatusNotFound)
	case errors.Is(err, levee.ErrOverloaded):
		w.Header().Set("Retry-After", "1")
		http.Error(w, "too busy", http.StatusServiceUnavailable)
	default:
		if !errors.Is(err, r.Context().Err()) { // unless the client merely left
			log.Error("a request failed", "method", r.Method, "path", r.URL.Path, "error", err)
		}
		http.Error(w, "internal error", http.StatusInternalServerError)
	}
}

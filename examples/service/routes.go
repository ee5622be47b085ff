package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	"github.com/levee/levee"
)

func (s *shop) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /products/{id}", s.forTenant(s.getProduct))
	mux.Handle("PUT /products/{id}", s.forTenant(s.putProduct))
	mux.Handle("PATCH /products/{id}", s.forTenant(s.patchProduct))
	mux.Handle("DELETE /products/{id}", s.forTenant(s.deleteProduct))
	mux.Handle("GET /slugs/{slug}", s.forTenant(s.getSlug))
	mux.Handle("GET /categories/{category}", s.forTenant(s.getPage))
	mux.Handle("POST /checkout/{id}", s.forTenant(s.checkout))
	return mux
}

// forTenant gives a handler the request's tenant, and answers for it if it fails.
func (s *shop) forTenant(handle func(w http.ResponseWriter, r *http.Request, tenant string) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Vary", "X-Tenant") // a proxy's cache must keep tenants apart too
		tenant, err := readTenant(r)
		if err == nil {
			// This has tenants take turns when loads queue. It is the keys that keep their data apart.
			ctx := levee.WithCaller(r.Context(), levee.Caller{Tenant: tenant})
			err = handle(w, r.WithContext(ctx), tenant)
		}
		if err != nil {
			s.fail(w, r, err)
		}
	}
}

func (s *shop) getProduct(w http.ResponseWriter, r *http.Request, tenant string) error {
	key, err := readProductKey(r, tenant)
	if err != nil {
		return err
	}
	result, err := s.products.Lookup(r.Context(), key)
	if err != nil {
		return err
	}
	w.Header().Set("Age", strconv.Itoa(int(result.Age.Seconds())))
	return reply(w, result.Value)
}

func (s *shop) getSlug(w http.ResponseWriter, r *http.Request, tenant string) error {
	slug := r.PathValue("slug")
	if err := checkName("slug", slug); err != nil {
		return err
	}
	p, err := s.slugs.Get(r.Context(), slugKey{tenant, slug})
	if err != nil {
		return err
	}
	return reply(w, p)
}

func (s *shop) getPage(w http.ResponseWriter, r *http.Request, tenant string) error {
	key, err := readPageKey(r, tenant)
	if err != nil {
		return err
	}
	p, err := s.pages.Get(r.Context(), key)
	if err != nil && !errors.Is(err, levee.ErrNotFound) {
		return err
	}
	if p.Products == nil {
		p.Products = []product{} // an empty page is a list in JSON, and not null
	}
	return reply(w, p)
}

// checkout only says what it would charge.
func (s *shop) checkout(w http.ResponseWriter, r *http.Request, tenant string) error {
	key, err := readProductKey(r, tenant)
	if err != nil {
		return err
	}
	cents, err := s.priceToCharge(r.Context(), key)
	if err != nil {
		return err
	}
	return reply(w, map[string]int64{"charge_cents": cents})
}

func (s *shop) putProduct(w http.ResponseWriter, r *http.Request, tenant string) error {
	key, err := readProductKey(r, tenant)
	if err != nil {
		return err
	}
	c, err := readChange(w, r)
	if err != nil {
		return err
	}
	if c.Name == nil {
		return badInput("a product must have a name")
	}
	// PUT replaces the whole product, so a field that is left out is cleared.
	c.PriceCents = cmp.Or(c.PriceCents, new(int64))
	c.Slug = cmp.Or(c.Slug, new(string))
	c.Category = cmp.Or(c.Category, new(string))
	return noContent(w, s.put(r.Context(), key, c))
}

func (s *shop) patchProduct(w http.ResponseWriter, r *http.Request, tenant string) error {
	key, err := readProductKey(r, tenant)
	if err != nil {
		return err
	}
	c, err := readChange(w, r)
	if err != nil {
		return err
	}
	return noContent(w, s.update(r.Context(), key, c))
}

func (s *shop) deleteProduct(w http.ResponseWriter, r *http.Request, tenant string) error {
	key, err := readProductKey(r, tenant)
	if err != nil {
		return err
	}
	return noContent(w, s.remove(r.Context(), key))
}

func reply(w http.ResponseWriter, value any) error {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // it fails only if the client has gone
	return nil
}

func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (s *shop) fail(w http.ResponseWriter, r *http.Request, err error) {
	switch {
	case errors.As(err, new(badInput)):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case errors.Is(err, levee.ErrNotFound):
		http.Error(w, "no such product", http.StatusNotFound)
	case errors.Is(err, errSlugTaken):
		http.Error(w, errSlugTaken.Error(), http.StatusConflict)
	case errors.Is(err, levee.ErrOverloaded):
		w.Header().Set("Retry-After", "1")
		http.Error(w, "too busy", http.StatusServiceUnavailable)
	default:
		if !errors.Is(err, r.Context().Err()) { // unless the client merely left
			s.log.Error("a request failed", "method", r.Method, "path", r.URL.Path, "error", err)
		}
		http.Error(w, "internal error", http.StatusInternalServerError)
	}
}

package main

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"unicode/utf8"
)

// badInput is an error that the client can mend. What the database would refuse must be
// caught here, because its errors count towards the breaker.
type badInput string

func (b badInput) Error() string { return string(b) }

var validName = regexp.MustCompile(`^[a-z0-9-]{1,64}$`)

// checkName keeps a tenant, slug or category short enough for its column and for a tag.
func checkName(what, name string) error {
	if !validName.MatchString(name) {
		return badInput("the " + what + " must be 1 to 64 characters of a-z, 0-9 and -")
	}
	return nil
}

// readTenant believes a header. A real shop would take the tenant from its authentication.
func readTenant(r *http.Request) (string, error) {
	names := r.Header.Values("X-Tenant")
	switch len(names) {
	case 0:
		return "default", nil
	case 1:
		return names[0], checkName("tenant", names[0])
	default:
		return "", badInput("give X-Tenant only once")
	}
}

func readProductKey(r *http.Request, tenant string) (productKey, error) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil || id <= 0 {
		return productKey{}, badInput("the id must be a positive integer")
	}
	return productKey{tenant, id}, nil
}

func readPageKey(r *http.Request, tenant string) (pageKey, error) {
	after, err := strconv.ParseInt(cmp.Or(r.URL.Query().Get("after"), "0"), 10, 64)
	if err != nil || after < 0 {
		return pageKey{}, badInput("after must be an integer of 0 or more")
	}
	category := r.PathValue("category")
	return pageKey{tenant, category, after}, checkName("category", category)
}

func readChange(w http.ResponseWriter, r *http.Request) (c change, err error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 4<<10))
	if err != nil || json.Unmarshal(body, &c) != nil || c == (change{}) {
		return c, badInput("the body must be a JSON object of at most 4 KiB, with an integer for price_cents or text for name, slug or category")
	}
	if c.Name != nil && (*c.Name == "" || utf8.RuneCountInString(*c.Name) > 200) {
		return c, badInput("the name must be 1 to 200 characters")
	}
	if c.PriceCents != nil && *c.PriceCents < 0 {
		return c, badInput("price_cents must be 0 or more")
	}
	if c.Slug != nil && *c.Slug != "" {
		err = checkName("slug", *c.Slug)
	}
	if err == nil && c.Category != nil && *c.Category != "" {
		err = checkName("category", *c.Category)
	}
	return c, err
}

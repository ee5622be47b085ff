package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/levee/levee"
)

// pageSize is the most products on a list page.
const pageSize = 10

type product struct {
	ID         int64  `json:"id"`
	Name       string `json:"name"`
	PriceCents int64  `json:"price_cents"`
	Slug       string `json:"slug,omitempty"`
	Category   string `json:"category,omitempty"`
}

type page struct {
	Products []product `json:"products"`
	// Next is the After of the following page, which may be empty. It is zero if this one is not full.
	Next int64 `json:"next,omitempty"`
}

// Every key holds the tenant, because a load serves many callers and sees only its key.
type (
	productKey struct {
		Tenant string
		ID     int64
	}
	slugKey struct {
		Tenant, Slug string
	}
	// A page begins after an id. With an offset, a product that left would shift every
	// later page, and not only those that showed it.
	pageKey struct {
		Tenant, Category string
		After            int64
	}
)

// Tags hold the tenant too, and quote each name so that no two pairs make the same tag.
func productTag(tenant string, id int64) string { return fmt.Sprintf("product:%q:%d", tenant, id) }
func slugTag(tenant, slug string) string        { return fmt.Sprintf("slug:%q:%q", tenant, slug) }
func categoryTag(tenant, category string) string {
	return fmt.Sprintf("category:%q:%q", tenant, category)
}

// A shop is the products table behind three caches. Slugs and pages take only ids from the
// table, and their products from the product cache, so they inherit those products' tags.
type shop struct {
	table  table
	store  *levee.Store
	origin *levee.Origin
	log    *slog.Logger

	products *levee.Cache[productKey, product]
	slugs    *levee.Cache[slugKey, product]
	pages    *levee.Cache[pageKey, page]
}

func newShop(table table, store *levee.Store, origin *levee.Origin, log *slog.Logger) (_ *shop, err error) {
	const (
		ttl        = 5 * time.Minute
		revalidate = 30 * time.Second // nobody waits for the reload of a busy key
		ifError    = time.Hour        // an old price is better than an error page
	)
	s := &shop{table: table, store: store, origin: origin, log: log}

	s.products, err = levee.New(levee.Config[productKey, product]{
		Name: "products", Store: store, Origin: origin, Logger: log,
		TTL: ttl, StaleWhileRevalidate: revalidate, StaleIfError: ifError,
		Version:  levee.ShapeOf[product](),
		LoadMany: table.products,
		Tags: func(key productKey, _ product, _ bool) []string {
			return []string{productTag(key.Tenant, key.ID)}
		},
		ValidKey: func(key productKey) bool { return key.ID > 0 },
		Filter:   &levee.Filter[productKey]{Keys: table.keys, Expected: 100_000},
	})
	if err != nil {
		return nil, err
	}

	s.slugs, err = levee.New(levee.Config[slugKey, product]{
		Name: "slugs", Store: store, Origin: origin, Logger: log,
		TTL: ttl, StaleWhileRevalidate: revalidate, StaleIfError: ifError,
		Version: levee.ShapeOf[product](),
		Load:    s.loadSlug,
		// A not-found has read no product, so only this tag can clear it.
		Tags: func(key slugKey, _ product, _ bool) []string {
			return []string{slugTag(key.Tenant, key.Slug)}
		},
	})
	if err != nil {
		return nil, errors.Join(err, s.products.Close())
	}

	s.pages, err = levee.New(levee.Config[pageKey, page]{
		Name: "pages", Store: store, Origin: origin, Logger: log,
		TTL: ttl, StaleWhileRevalidate: revalidate, StaleIfError: ifError,
		Version: levee.ShapeOf[page](),
		Load:    s.loadPage,
		// No page has the tag of a product that has yet to join it, so it needs this one.
		Tags: func(key pageKey, _ page, _ bool) []string {
			return []string{categoryTag(key.Tenant, key.Category)}
		},
	})
	if err != nil {
		return nil, errors.Join(err, s.slugs.Close(), s.products.Close())
	}
	return s, nil
}

func (s *shop) Close() error {
	return errors.Join(s.pages.Close(), s.slugs.Close(), s.products.Close())
}

// loadSlug must pass on its ctx, which is what carries the product's tag back to the slug.
func (s *shop) loadSlug(ctx context.Context, key slugKey) (product, error) {
	id, err := s.table.idOfSlug(ctx, key)
	if err != nil {
		return product{}, err // levee takes sql.ErrNoRows for a not-found
	}
	return s.products.Get(ctx, productKey{key.Tenant, id})
}

func (s *shop) loadPage(ctx context.Context, key pageKey) (p page, err error) {
	keys, err := s.table.keysOfPage(ctx, key)
	if err != nil {
		return page{}, err
	}
	if len(keys) == 0 {
		// Anyone can make up a category, and a not-found never evicts a real page from the local tier.
		return page{}, levee.ErrNotFound
	}
	found, err := s.products.GetMany(ctx, keys)
	if err != nil {
		return page{}, err
	}
	for _, k := range keys {
		if product, ok := found[k]; ok { // it may have been deleted since the query
			p.Products = append(p.Products, product)
		}
	}
	if len(keys) == pageSize {
		p.Next = keys[pageSize-1].ID
	}
	return p, nil
}

// priceToCharge reads the cache that browsing uses, but would sooner fail than give an old price.
func (s *shop) priceToCharge(ctx context.Context, key productKey) (int64, error) {
	p, err := s.products.With(levee.ReadOptions{
		SkipLocal: true,             // this process may not have heard of another's write yet
		MaxAge:    10 * time.Second, // a writer may have been cut off from Redis
		NoStale:   true,
	}).Get(ctx, key)
	return p.PriceCents, err
}

package main

import (
	"context"
	"database/sql"
	"errors"
	"iter"
	"log/slog"
	"time"

	"github.com/levee/levee"
)

const schema = `CREATE TABLE IF NOT EXISTS products (
	id BIGINT PRIMARY KEY,
	name VARCHAR(200) CHARACTER SET utf8mb4 NOT NULL,
	price_cents BIGINT NOT NULL
)`

// selectProduct has the server stop it before the origin's Timeout gives its permit to
// the next load. MariaDB reads the first comment, and MySQL the second.
const selectProduct = `/*M! SET STATEMENT max_statement_time = 2.5 FOR */
	SELECT /*+ MAX_EXECUTION_TIME(2500) */ name, price_cents FROM products WHERE id = ?`

type product struct {
	Name       string `json:"name"`
	PriceCents int64  `json:"price_cents"`
}

// A catalogue is the products table behind its cache.
type catalogue struct {
	db     *sql.DB
	scans  *sql.DB
	origin *levee.Origin
	cache  *levee.Cache[int64, product]
	log    *slog.Logger
}

func newCatalogue(db, scans *sql.DB, store *levee.Store, origin *levee.Origin, log *slog.Logger) (c *catalogue, err error) {
	c = &catalogue{db: db, scans: scans, origin: origin, log: log}
	c.cache, err = levee.New(levee.Config[int64, product]{
		Name: "products", Store: store, Origin: origin, Logger: log,
		Version: "1", // change it when product changes
		Load:    c.load,

		TTL:                  5 * time.Minute,
		StaleWhileRevalidate: 30 * time.Second, // nobody waits for the reload of a busy key
		StaleIfError:         time.Hour,        // an old price is better than an error page

		ValidKey: func(id int64) bool { return id > 0 },
		Filter:   &levee.Filter[int64]{Keys: c.ids, Expected: 100_000},
	})
	return c, err
}

// load needs no case for a missing row: levee takes sql.ErrNoRows for a not-found.
func (c *catalogue) load(ctx context.Context, id int64) (p product, err error) {
	err = c.db.QueryRowContext(ctx, selectProduct, id).Scan(&p.Name, &p.PriceCents)
	return p, err
}

// ids must yield every error: a scan that ended quietly would hide the other products.
func (c *catalogue) ids(ctx context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		rows, err := c.scans.QueryContext(ctx, "SELECT id FROM products")
		if err != nil {
			yield(0, err)
			return
		}
		defer rows.Close()
		for rows.Next() {
			var id int64
			if err := rows.Scan(&id); !yield(id, err) || err != nil {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield(0, err)
		}
	}
}

func (c *catalogue) put(ctx context.Context, id int64, p product) error {
	return c.write(ctx, id, "REPLACE INTO products (id, name, price_cents) VALUES (?, ?, ?)", id, p.Name, p.PriceCents)
}

func (c *catalogue) remove(ctx context.Context, id int64) error {
	return c.write(ctx, id, "DELETE FROM products WHERE id = ?", id)
}

// write commits a statement, and then invalidates the product. That also tells the
// filter of a new one.
func (c *catalogue) write(ctx context.Context, id int64, statement string, args ...any) error {
	// A client that hangs up must not leave the statement to commit after the invalidation.
	ctx = context.WithoutCancel(ctx)

	// Writes share the pool with loads, so they share the budget too.
	err := c.origin.Do(ctx, func(ctx context.Context) error {
		_, err := c.db.ExecContext(ctx, statement, args...)
		return err
	})
	if errors.Is(err, levee.ErrOverloaded) {
		return err // it never ran, and the cached copy is needed more than ever
	}

	// After any other error the statement may still have committed.
	invalidated := c.cache.Invalidate(ctx, id)
	if errors.Is(invalidated, levee.ErrDeferred) {
		c.log.Warn("the invalidation waits for Redis", "product", id, "error", invalidated)
		return err
	}
	return errors.Join(err, invalidated)
}

package main

import (
	"context"
	"database/sql"
	"errors"
	"iter"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/levee/levee"
)

// The columns that go into keys are binary. If the database took two keys for one row,
// as it does when it ignores case, a write to one would not reach the other.
const schema = `CREATE TABLE IF NOT EXISTS shop_products (
	tenant VARBINARY(64) NOT NULL,
	id BIGINT NOT NULL,
	name VARCHAR(200) CHARACTER SET utf8mb4 NOT NULL DEFAULT '',
	price_cents BIGINT NOT NULL DEFAULT 0,
	slug VARBINARY(64),
	category VARBINARY(64) NOT NULL DEFAULT '',
	PRIMARY KEY (tenant, id),
	UNIQUE (tenant, slug),
	INDEX (tenant, category, id)
)`

// timedSelect has the server stop a query before the origin's Timeout gives its permit to
// the next load. MariaDB reads the first comment, and MySQL the second.
const timedSelect = `/*M! SET STATEMENT max_statement_time = 2.5 FOR */ SELECT /*+ MAX_EXECUTION_TIME(2500) */ `

var errSlugTaken = errors.New("another product has that slug")

// A table has the shop's SQL, and knows nothing of what is cached.
type table struct {
	db    *sql.DB
	scans *sql.DB
}

// products leaves out the keys that have no row, which levee takes for not-founds.
func (t table) products(ctx context.Context, keys []productKey) (map[productKey]product, error) {
	var args []any
	for _, key := range keys {
		args = append(args, key.Tenant, key.ID)
	}
	rows, err := t.db.QueryContext(ctx, timedSelect+`tenant, id, name, price_cents, COALESCE(slug, ''), category
		FROM shop_products WHERE (tenant, id) IN ((?, ?)`+strings.Repeat(", (?, ?)", len(keys)-1)+")", args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	found := map[productKey]product{}
	for rows.Next() {
		var tenant string
		var p product
		if err := rows.Scan(&tenant, &p.ID, &p.Name, &p.PriceCents, &p.Slug, &p.Category); err != nil {
			return nil, err
		}
		found[productKey{tenant, p.ID}] = p
	}
	return found, rows.Err()
}

func (t table) idOfSlug(ctx context.Context, key slugKey) (id int64, err error) {
	err = t.db.QueryRowContext(ctx, timedSelect+"id FROM shop_products WHERE tenant = ? AND slug = ?",
		key.Tenant, key.Slug).Scan(&id)
	return id, err
}

// keysOfPage has given back its connection when it returns, so the products' load can use it.
func (t table) keysOfPage(ctx context.Context, key pageKey) ([]productKey, error) {
	rows, err := t.db.QueryContext(ctx, timedSelect+`id FROM shop_products
		WHERE tenant = ? AND category = ? AND id > ? ORDER BY id LIMIT ?`, key.Tenant, key.Category, key.After, pageSize)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var keys []productKey
	for rows.Next() {
		var id int64
		if err := rows.Scan(&id); err != nil {
			return nil, err
		}
		keys = append(keys, productKey{key.Tenant, id})
	}
	return keys, rows.Err()
}

// keys must yield every error: a scan that ended quietly would hide the other products.
func (t table) keys(ctx context.Context) iter.Seq2[productKey, error] {
	return func(yield func(productKey, error) bool) {
		rows, err := t.scans.QueryContext(ctx, "SELECT tenant, id FROM shop_products")
		if err != nil {
			yield(productKey{}, err)
			return
		}
		defer rows.Close()
		for rows.Next() {
			var key productKey
			if err := rows.Scan(&key.Tenant, &key.ID); !yield(key, err) || err != nil {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield(productKey{}, err)
		}
	}
}

// put inserts a blank row and then fills it in. One upsert with the slug in it would
// overwrite any other product that has that slug.
func (t table) put(ctx context.Context, key productKey, c change) error {
	return t.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO shop_products (tenant, id) VALUES (?, ?) ON DUPLICATE KEY UPDATE id = id",
			key.Tenant, key.ID)
		if err != nil {
			return err
		}
		return apply(ctx, tx, key, c)
	})
}

func (t table) update(ctx context.Context, key productKey, c change) error {
	return t.transact(ctx, func(tx *sql.Tx) error {
		// An UPDATE's count of rows does not tell a missing product from an unchanged one.
		err := tx.QueryRowContext(ctx, "SELECT 1 FROM shop_products WHERE tenant = ? AND id = ? FOR UPDATE",
			key.Tenant, key.ID).Scan(new(int))
		if errors.Is(err, sql.ErrNoRows) {
			return levee.ErrNotFound
		} else if err != nil {
			return err
		}
		return apply(ctx, tx, key, c)
	})
}

func (t table) remove(ctx context.Context, key productKey) error {
	return t.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "DELETE FROM shop_products WHERE tenant = ? AND id = ?", key.Tenant, key.ID)
		return err
	})
}

// apply stores an empty slug as NULL, which any number of products may have.
func apply(ctx context.Context, tx *sql.Tx, key productKey, c change) error {
	_, err := tx.ExecContext(ctx, `UPDATE shop_products SET
		name = COALESCE(?, name), price_cents = COALESCE(?, price_cents),
		slug = NULLIF(COALESCE(?, slug), ''), category = COALESCE(?, category)
		WHERE tenant = ? AND id = ?`, c.Name, c.PriceCents, c.Slug, c.Category, key.Tenant, key.ID)
	const duplicateEntry = 1062
	if errors.Is(err, &mysql.MySQLError{Number: duplicateEntry}) {
		return errSlugTaken
	}
	return err
}

// transact commits only if fn succeeds. So a statement that has timed out, which the server
// may still be running, cannot take effect after its invalidation.
func (t table) transact(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := t.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := fn(tx); err != nil {
		_ = tx.Rollback() // it fails only if the transaction has ended anyway
		return err
	}
	return tx.Commit()
}

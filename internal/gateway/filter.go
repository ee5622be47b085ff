package gateway

import (
	"context"
	"database/sql"
	"fmt"
)

// scanKeys visits the keys that a filter's query lists.
func (d *database) scanKeys(ctx context.Context, query string, visit func(key string)) error {
	return d.scan(ctx, query, func(rows *sql.Rows) error {
		if columns, err := rows.Columns(); err == nil && len(columns) != 1 {
			return fmt.Errorf("filter.query has %d columns; it must have one, the key", len(columns))
		}
		for rows.Next() {
			var key sql.NullString
			if err := rows.Scan(&key); err != nil {
				return err
			}
			if key.Valid {
				visit(key.String)
			}
		}
		return rows.Err()
	})
}

package gateway

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/levee/levee"
)

// A loader runs the queries of one cache.
type loader struct {
	*cacheConfig
	db      *database
	running context.Context // ends when the gateway closes
	// These are of query and of filter.query.
	shape, keysShape shape
}

// load is the cache's Config.Load.
func (l loader) load(ctx context.Context, key string) (value, error) {
	v, err := l.loadWith(ctx, l.arguments(key))
	if numbers, ok := l.numberArguments(key); ok && errors.Is(err, levee.ErrNotFound) {
		return l.loadWith(ctx, numbers)
	}
	return v, err
}

func (l loader) loadWith(ctx context.Context, arguments []any) (value, error) {
	if !l.key.declared {
		arguments = slices.Repeat(arguments, l.shape.parameters)
	}
	answer := body{many: l.manyRows}
	err := l.db.query(ctx, l.running, l.query, arguments, func(rows *sql.Rows) error {
		r, err := newRowReader(rows, l.db.dialect)
		for err == nil && rows.Next() {
			if err = r.scan(); err == nil {
				err = answer.add(r, nil)
			}
		}
		return cmp.Or(err, rows.Err())
	})
	if err != nil {
		return value{}, l.src.hide(err)
	}
	return answer.value()
}

// arguments returns a key's parts as they are bound. PostgreSQL converts text to whatever type
// a parameter has. The others need a number to be one, as in a LIMIT.
func (l loader) arguments(key string) []any {
	_, takesText := l.db.dialect.(postgresDialect)
	var arguments []any
	for i, part := range l.key.partsOf(key) {
		if n, ok := asInteger(part); ok && l.key.parts[i].integer && !takesText {
			arguments = append(arguments, n)
		} else {
			arguments = append(arguments, part)
		}
	}
	return arguments
}

// numberArguments gives a second try on SQLite, where a column without a type may hold 7 or '7',
// and takes neither for the other. It reports false if there is nothing else to try.
func (l loader) numberArguments(key string) (arguments []any, differ bool) {
	if _, ok := l.db.dialect.(sqliteDialect); !ok {
		return nil, false
	}
	arguments = l.arguments(key)
	for i, argument := range arguments {
		text, _ := argument.(string)
		if n, ok := asInteger(text); ok {
			arguments[i], differ = n, true
		} else if f, err := strconv.ParseFloat(text, 64); err == nil && strings.Contains(text, ".") && shown(f, asNumber) == text {
			arguments[i], differ = f, true
		}
	}
	return arguments, differ
}

func asInteger(text string) (int64, bool) {
	n, err := strconv.ParseInt(text, 10, 64)
	return n, err == nil && strconv.FormatInt(n, 10) == text
}

package gateway

// This file loads several keys with batch_query. The result must be what query would give for
// each, so any key that the one statement leaves in doubt is then loaded alone.

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/levee/levee"
)

// A batchQuery is the text around the one parameter that stands for a list of keys.
type batchQuery struct {
	before, after string
	numbered      bool // its parameters are $1, $2 and so on
	array         bool // it is = ANY($1), which takes the list as one value
}

var keyList = regexp.MustCompile(`(?i)\bIN\s*\(\s*(\?|\$1)\s*\)|\bANY\s*\(\s*(\$1)\b`)

func parseBatchQuery(text string) (*batchQuery, bool) {
	found := keyList.FindAllStringSubmatchIndex(text, -1)
	if len(found) != 1 {
		return nil, false
	}
	from, to, array := found[0][2], found[0][3], found[0][2] < 0
	if array {
		from, to = found[0][4], found[0][5]
	}
	return &batchQuery{before: text[:from], after: text[to:], numbered: text[from] == '$', array: array}, true
}

// text returns the statement for a number of keys, each with a number of parts.
func (q *batchQuery) text(keys, parts int) string {
	if q.array {
		return q.before + "$1" + q.after
	}
	list := make([]string, keys)
	for k := range list {
		parameters := slices.Repeat([]string{"?"}, parts)
		for p := 0; q.numbered && p < parts; p++ {
			parameters[p] = fmt.Sprint("$", k*parts+p+1)
		}
		if list[k] = strings.Join(parameters, ", "); parts > 1 {
			list[k] = "(" + list[k] + ")"
		}
	}
	return q.before + strings.Join(list, ", ") + q.after
}

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func (l loader) batchArguments(keys []string) (arguments []any) {
	if l.batch.array {
		quoted := make([]string, len(keys))
		for i, key := range keys {
			quoted[i] = `"` + arrayEscaper.Replace(key) + `"`
		}
		return []any{"{" + strings.Join(quoted, ",") + "}"}
	}
	for _, key := range keys {
		arguments = append(arguments, l.arguments(key)...)
	}
	return arguments
}

// A sorting is the rows of one statement, by key.
type sorting struct {
	bodies map[string]*body // for each key that was asked for
	failed map[string]error
	types  []string // of the columns that have the key's parts
	// stray says that some row has a key that was not asked for. The database has taken it for
	// one that was, as it does when it ignores case.
	stray bool
}

// A batchLoad is one call of loadMany.
type batchLoad struct {
	loader
	began  time.Time
	values map[string]value
	failed map[string]error // of the keys that are themselves at fault
}

// loadMany is the cache's Config.LoadMany.
func (l loader) loadMany(ctx context.Context, keys []string) (map[string]value, error) {
	b := batchLoad{l, time.Now(), map[string]value{}, map[string]error{}}
	if err := b.loadTogether(ctx, keys); err != nil {
		return nil, err
	}
	if len(b.failed) > 0 {
		return b.values, &levee.BatchError[string]{Failed: b.failed}
	}
	return b.values, nil
}

// loadTogether returns an error only if the database has failed.
func (b batchLoad) loadTogether(ctx context.Context, keys []string) error {
	s := sorting{bodies: map[string]*body{}, failed: map[string]error{}}
	for _, key := range keys {
		s.bodies[key] = &body{many: b.manyRows}
	}
	err := b.db.query(ctx, b.running, b.batch.text(len(keys), len(b.key.parts)), b.batchArguments(keys),
		func(rows *sql.Rows) error { return b.sort(rows, &s) })
	switch {
	case errors.Is(err, levee.ErrNotFound), errors.Is(err, errUnusable):
		// Some key is at fault, such as a word where the column has numbers. Halving finds it.
		return b.loadAgain(ctx, keys[:len(keys)/2], keys[len(keys)/2:])
	case err != nil:
		return b.src.hide(err)
	}

	var doubted [][]string
	for _, key := range keys {
		if b.inDoubt(&s, key) {
			doubted = append(doubted, []string{key})
		} else if err := s.failed[key]; err != nil {
			b.failed[key] = b.src.hide(err)
		} else if v, err := s.bodies[key].value(); err == nil {
			b.values[key] = v
		}
	}
	return b.loadAgain(ctx, doubted...)
}

var errNoTimeLeft = fmt.Errorf("%w: %w: its batch had no time left to load it apart", levee.ErrOverloaded, errUnusable)

// loadAgain loads each group of keys with a statement of its own. They all share the load's
// timeout, and meeting that would lose every key and count towards the breaker. So it stops halfway.
func (b batchLoad) loadAgain(ctx context.Context, groups ...[]string) (err error) {
	for _, keys := range groups {
		switch {
		case b.db.timeout > 0 && time.Since(b.began) > b.db.timeout/2:
			for _, key := range keys {
				b.failed[key] = errNoTimeLeft
			}
		case len(keys) == 1:
			err = b.loadAlone(ctx, keys[0])
		case len(keys) > 1:
			err = b.loadTogether(ctx, keys)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b batchLoad) loadAlone(ctx context.Context, key string) error {
	switch v, err := b.load(ctx, key); {
	case err == nil:
		b.values[key] = v
	case errors.Is(err, errUnusable):
		b.failed[key] = err
	case !errors.Is(err, levee.ErrNotFound):
		return err
	}
	return nil
}

func (l loader) sort(rows *sql.Rows, s *sorting) error {
	r, err := newRowReader(rows, l.db.dialect)
	if err != nil {
		return err
	}
	// The value leaves out the key's columns, unless query has them too.
	keyColumns, leftOut := make([]int, len(l.key.parts)), make([]bool, len(r.names))
	for i, p := range l.key.parts {
		if keyColumns[i] = slices.Index(r.names, p.name); keyColumns[i] < 0 {
			return fmt.Errorf("batch_query has no column %s any more", p.name)
		}
		leftOut[keyColumns[i]] = !slices.Contains(l.shape.columns, p.name)
		s.types = append(s.types, r.types[keyColumns[i]])
	}
	for parts := make([]string, len(keyColumns)); rows.Next(); {
		if err := r.scan(); err != nil {
			return err
		}
		for i, column := range keyColumns {
			parts[i] = l.printedPart(r, column)
		}
		switch key := l.key.textOf(parts); {
		case s.bodies[key] == nil:
			s.stray = true
		case s.failed[key] == nil:
			if err := s.bodies[key].add(r, leftOut); err != nil {
				s.failed[key] = err
			}
		}
	}
	return rows.Err()
}

// printedPart returns a column as the part of a key that finds it, or noKey if that is not known.
func (l loader) printedPart(r *rowReader, column int) string {
	_, isSQLite := l.db.dialect.(sqliteDialect)
	switch v := r.values[column].(type) {
	case []byte:
		if r.forms[column] != asBytes {
			break
		} else if isSQLite || r.types[column] == "BIT" || r.types[column] == "BYTEA" && bytes.ContainsRune(v, '\\') {
			return noKey // a key is text, which these do not take byte for byte
		}
		return string(v)
	case time.Time:
		if isSQLite && r.forms[column] != asDate {
			return noKey // it is found only by its stored text, which the driver has lost
		}
	}
	text := shown(r.values[column], r.forms[column])
	if isPadded(r.types[column]) {
		return strings.TrimRight(text, " ")
	}
	return text
}

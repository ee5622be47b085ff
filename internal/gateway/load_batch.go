package gateway

// This file loads several keys with batch_query. The result must be what query would give for
// each, so any key that the one statement leaves in doubt is then loaded alone.

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/collate"
	"golang.org/x/text/language"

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
	// stray says that some row has a key that was not asked for. The database has taken it for
	// one that was, as it does when it ignores case.
	stray bool
}

// loadMany is the cache's Config.LoadMany.
func (l loader) loadMany(ctx context.Context, keys []string) (map[string]value, error) {
	s := sorting{bodies: map[string]*body{}, failed: map[string]error{}}
	for _, key := range keys {
		s.bodies[key] = &body{many: l.manyRows}
	}
	err := l.db.query(ctx, l.running, l.batch.text(len(keys), len(l.key.parts)), l.batchArguments(keys),
		func(rows *sql.Rows) error { return l.sort(rows, &s) })
	// Either of these is the fault of one key, such as a word where the column has numbers.
	oneKeysFault := errors.Is(err, levee.ErrNotFound) || errors.Is(err, errUnusable)
	if err != nil && !oneKeysFault {
		return nil, l.src.hide(err)
	}

	values, inDoubt := map[string]value{}, l.doubts(&s)
	for _, key := range keys {
		v, err := s.bodies[key].value()
		switch {
		case oneKeysFault || inDoubt(key):
			v, err = l.load(ctx, key)
		case s.failed[key] != nil:
			err = s.failed[key]
		}
		switch delete(s.failed, key); {
		case err == nil:
			values[key] = v
		case errors.Is(err, errUnusable):
			s.failed[key] = l.src.hide(err)
		case !errors.Is(err, levee.ErrNotFound):
			return nil, err
		}
	}
	if len(s.failed) > 0 {
		return values, &levee.BatchError[string]{Failed: s.failed}
	}
	return values, nil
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
	}
	for parts := make([]string, len(keyColumns)); rows.Next(); {
		if err := r.scan(); err != nil {
			return err
		}
		for i, column := range keyColumns {
			parts[i] = r.keyPart(column)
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

// doubts returns a function that reports whether a key may have other rows than it has been given.
func (l loader) doubts(s *sorting) func(key string) bool {
	// A row comes once, even if the database takes two of the keys for its own. This collation
	// is about as lenient as a database's: it ignores case, accents and leading zeros.
	lenient, buffer := collate.New(language.Und, collate.Loose, collate.Numeric), new(collate.Buffer)
	likenesses, spellings, hasRows := map[string]string{}, map[string]int{}, map[string]bool{}
	for key, b := range s.bodies {
		likeness := ""
		for _, part := range l.key.partsOf(key) {
			likeness += string(lenient.KeyFromString(buffer, strings.TrimSpace(part))) + "/"
		}
		likenesses[key], hasRows[likeness] = likeness, hasRows[likeness] || b.rows > 0
		spellings[likeness]++
	}
	return func(key string) bool {
		if likeness := likenesses[key]; spellings[likeness] > 1 && hasRows[likeness] {
			return true
		}
		if s.bodies[key].rows > 0 {
			return s.stray && l.manyRows
		}
		_, maybeUntyped := l.numberArguments(key)
		return s.stray || maybeUntyped
	}
}

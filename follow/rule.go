package follow

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/levee/levee/internal/feed"
	"github.com/levee/levee/internal/keys"
	"github.com/levee/levee/internal/tags"
	"github.com/levee/levee/internal/template"
)

// A Rule says what to invalidate when a row of a table changes. It is applied both to the
// row as it was and to the row as it is.
//
// A table is named as in a query, with its schema in front if it needs that.
type Rule struct {
	table   string
	columns []string
	cache   string // the name of the cache whose keys or tags it gives, if it has one
	id      string // the same in every process
	err     error  // what is wrong with it
	isTags  bool
	// asSpelled is set if its keys or tags have the row's own spelling of each column.
	asSpelled bool

	// texts returns the text of each key or tag of a row.
	texts      func(Row, feed.Table) ([]string, error)
	invalidate func(ctx context.Context, texts []string) error
	clear      func(context.Context) error // nil for tags that only a Store can clear
}

// WithVersion is for a rule with a function, in which a follower cannot see a change. Give it
// another version then. The rule counts as new, so all that it is for is invalidated once.
func (r Rule) WithVersion(version string) Rule {
	r.id = feed.Digest(r.id, version)
	return r
}

// A Row holds the columns that a rule has asked for. One that is NULL is absent.
//
// A value has the same text from every source. An integer is in decimal, a boolean is true or
// false, a UUID is in lower case, a binary value is its bytes, and a time is RFC 3339 in UTC,
// except on SQLite. Any other is as the database prints it, without padding.
type Row map[string]string

// A Cache is a [levee.Cache] or a [levee.Writer].
type Cache[K comparable] interface {
	Name() string
	Invalidate(ctx context.Context, keys ...K) error
	InvalidateAll(ctx context.Context) error
}

// Keys invalidates the key that is made of a row's columns: one, or one for each field of a
// struct, in order. A row with NULL in one of them has no key.
func Keys[K comparable](cache Cache[K], table string, columns ...string) Rule {
	codec, err := keys.For[K]()
	if err == nil && codec.Parts() != len(columns) {
		err = fmt.Errorf("names %d columns, and the key type has %d parts", len(columns), codec.Parts())
	}
	r := keysRule(cache, table, columns, func(row Row, definition feed.Table) ([]K, error) {
		types, values := make([]feed.Column, len(columns)), make([]string, len(columns))
		for i, name := range columns {
			var notNull bool
			if values[i], notNull = row[name]; !notNull {
				return nil, nil
			}
			types[i] = definition.Columns[name]
		}
		key, ok, err := codec.FromColumns(types, values)
		if !ok {
			return nil, err
		}
		return []K{key}, nil
	})
	if r.asSpelled = true; err != nil {
		r.err = err
	}
	return r
}

// KeysFunc invalidates the keys that a function gives for the columns of a row. If it fails or
// panics, the whole cache is invalidated. It must be quick, and must not keep the row.
func KeysFunc[K comparable](cache Cache[K], table string, columns []string, keysOf func(Row) ([]K, error)) Rule {
	r := keysRule(cache, table, columns, func(row Row, _ feed.Table) ([]K, error) { return keysOf(row) })
	if keysOf == nil {
		r.err = errNoFunction
	}
	return r
}

// All invalidates the whole cache whenever the table changes.
func All[K comparable](cache Cache[K], table string) Rule {
	r := keysRule(cache, table, nil, func(Row, feed.Table) ([]K, error) { return nil, errWholeCache })
	r.id = feed.Digest("all", r.id)
	return r
}

var (
	errWholeCache = errors.New("the rule is for the whole cache")
	errNoFunction = errors.New("has no function")
)

func keysRule[K comparable](cache Cache[K], table string, columns []string, keysOf func(Row, feed.Table) ([]K, error)) Rule {
	codec, err := keys.For[K]()
	if cache == nil {
		err = errors.New("has no cache")
	}
	if err != nil {
		return Rule{table: table, err: err}
	}
	return Rule{
		table: table, columns: slices.Clone(columns), cache: cache.Name(), clear: cache.InvalidateAll,
		id: feed.Digest(slices.Concat([]string{"keys", table, cache.Name()}, columns)...),
		texts: func(row Row, definition feed.Table) (texts []string, _ error) {
			found, err := keysOf(row, definition)
			for _, key := range found {
				if text, err := codec.Encode(key); err == nil { // any other key is invalid to read, too
					texts = append(texts, text)
				}
			}
			return texts, err
		},
		invalidate: func(ctx context.Context, texts []string) (err error) {
			found := make([]K, len(texts))
			for i, text := range texts {
				if found[i], err = codec.Decode(text); err != nil {
					return err
				}
			}
			return cache.Invalidate(ctx, found...)
		},
	}
}

// A Tagged is a [levee.Store], or a [levee.Cache], which need not have one.
type Tagged interface {
	InvalidateTags(ctx context.Context, tags ...string) error
}

// Tag invalidates a tag such as "tenant:{tenant_id}", in which each name in braces is a column.
// A row with NULL in one of them has no tag. If the follower cannot tell which rows have changed,
// it invalidates every tag of the Store.
func Tag(target Tagged, table, tag string) Rule {
	t, ok := template.Parse(tag)
	r := TagsFunc(target, table, t.Names, func(row Row) ([]string, error) {
		return t.Fill(func(name string) []string {
			if value, notNull := row[name]; notNull {
				return []string{value}
			}
			return nil
		}), nil
	})
	if r.id, r.asSpelled = feed.Digest(r.id, tag), true; !ok {
		r.err = fmt.Errorf("has %q, which is not a tag such as product:{id}", tag)
	}
	return r
}

// TagsFunc is [Tag] with a function, as for [KeysFunc].
func TagsFunc(target Tagged, table string, columns []string, tagsOf func(Row) ([]string, error)) Rule {
	r := Rule{
		table: table, columns: slices.Clone(columns), isTags: true,
		id: feed.Digest(slices.Concat([]string{"tags", table}, columns)...),
		texts: func(row Row, _ feed.Table) ([]string, error) {
			found, err := tagsOf(row)
			// No entry that has an invalid tag is cached.
			return slices.DeleteFunc(slices.Clone(found), func(tag string) bool { return tag == "" || len(tag) > tags.MaxLen }), err
		},
		invalidate: func(ctx context.Context, texts []string) error { return target.InvalidateTags(ctx, texts...) },
	}
	if cache, ok := target.(wholeCache); ok {
		r.cache, r.clear = cache.Name(), cache.InvalidateAll
	}
	switch {
	case target == nil:
		r.err = errors.New("has neither a Store nor a cache")
	case tagsOf == nil:
		r.err = errNoFunction
	}
	return r
}

type wholeCache interface {
	Name() string
	InvalidateAll(ctx context.Context) error
}

package gateway

// This file has each database check its queries, before the gateway takes a request.

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/levee/levee"
)

const (
	// permitPatience outlasts the time for which a crashed process keeps its seat.
	permitPatience = 20 * time.Second
	askEvery       = 20 * time.Millisecond
)

// A shape is what a database says of a query.
type shape struct {
	parameters int
	// These are nil unless they were asked for.
	columns, types []string
}

// describe has the database prepare a query, under the budget like any other work. refusal is
// what it has against the query, and err is the connection's.
func (d *database) describe(ctx context.Context, query string, withColumns bool) (_ shape, refusal, err error) {
	type description struct {
		shape
		refusal error
	}
	result := make(chan description, 1) // Do may return before its function does
	try := func(ctx context.Context) error {
		conn, err := d.loads.Conn(ctx)
		if err != nil {
			return err
		}
		var s description
		s.parameters, s.refusal = d.dialect.parameters(ctx, conn, query)
		if _ = conn.Close(); s.refusal == nil && withColumns {
			if err := d.addColumns(ctx, query, &s.shape); err != nil {
				s.refusal = fmt.Errorf("as a subquery, which is how the gateway learns its columns: %w", err)
			}
		}
		result <- s
		return ctx.Err()
	}
	if err := d.underPermit(ctx, try); err != nil {
		return shape{}, nil, err
	}
	s := <-result
	return s.shape, s.refusal, nil
}

// underPermit is Origin.Do for a check at start, when a process may have no permit yet.
func (d *database) underPermit(ctx context.Context, try func(context.Context) error) error {
	if d.noPermit != nil {
		return d.noPermit
	}
	deadline := time.Now().Add(d.patience)
	err := d.origin.Do(ctx, try)
	for errors.Is(err, levee.ErrOverloaded) && time.Now().Before(deadline) {
		time.Sleep(askEvery)
		err = d.origin.Do(ctx, try)
	}
	if errors.Is(err, levee.ErrOverloaded) {
		d.noPermit = err
	}
	return err
}

// besideLoads is underPermit for a check that has a connection and a time limit of its own.
func (d *database) besideLoads(ctx context.Context, check func() error) error {
	var began atomic.Bool
	result := make(chan error, 1)
	err := d.underPermit(ctx, func(context.Context) error {
		began.Store(true)
		d.makeRoom()
		result <- check()
		return nil // a wrong set-up is no failure of the database
	})
	if began.Load() {
		return <-result
	}
	return err
}

// addColumns asks for none of a query's rows, as not every driver tells its columns without a result.
func (d *database) addColumns(ctx context.Context, query string, s *shape) error {
	return d.query(ctx, ctx, "SELECT * FROM "+subquery(query)+" AS described LIMIT 0", make([]any, s.parameters), func(rows *sql.Rows) error {
		columns, err := rows.ColumnTypes()
		for _, column := range columns {
			s.columns, s.types = append(s.columns, column.Name()), append(s.types, column.DatabaseTypeName())
		}
		return err
	})
}

var finalSemicolon = regexp.MustCompile(`;(\s|--[^\n']*)*$`)

// subquery puts a statement in parentheses, clear of any comment at its end.
func subquery(query string) string { return "(" + finalSemicolon.ReplaceAllString(query, "") + "\n)" }

// A check is of the queries of one cache. It reports what cannot work to the config's source.
type check struct {
	*cacheConfig
	ctx context.Context
	db  *database
}

func (c check) describe(setting, query string, withColumns bool) (_ shape, ok bool) {
	s, refusal, err := c.db.describe(c.ctx, query, withColumns)
	switch origin, shed := "origins."+c.origin, errors.Is(err, levee.ErrOverloaded); {
	case shed && c.db.strict && c.db.inFleet:
		c.src.report(origin+".strict", "got no permit to check the queries; with strict, Redis must be reachable at start (%v)", err)
	case shed:
		c.src.report(origin, "got no permit to check the queries (%v)", err)
	case err != nil:
		c.src.report(origin+".url", "cannot connect: %s", c.src.redact(err.Error()))
	case refusal != nil:
		c.report(setting, "does not prepare: %s", c.src.redact(refusal.Error()))
	}
	return s, err == nil && refusal == nil
}

// all returns the shapes of the cache's query and of its filter's.
func (c check) all() (query, filter shape) {
	s, ok := c.describe("query", c.query, c.batch != nil || c.tagsNeedRows())
	switch parts := len(c.key.parts); {
	case !ok:
	case s.parameters == 0:
		c.report("query", "has no parameter; write %s, without quotes, where the key goes", c.db.dialect.placeholder())
	case c.key.declared && s.parameters != parts:
		c.report("query", "has %d parameters, and key names %d; each part is bound to one, in order", s.parameters, parts)
	default:
		c.tagColumns(s.columns)
		if c.batch != nil {
			c.batchQuery(s.columns)
		}
	}
	if c.Filter != nil {
		filter = c.filterQuery()
	}
	return s, filter
}

func (c check) tagColumns(columns []string) {
	for i, t := range c.tags {
		for _, name := range t.columns(&c.key) {
			if !slices.Contains(columns, name) {
				c.report("tags."+strconv.Itoa(i), "{%s} is neither a part of key nor a column of query, which has %s",
					c.src.redact(name), c.src.redact(strings.Join(columns, ", ")))
			}
		}
	}
}

func (c check) batchQuery(columns []string) {
	s, ok := c.describe("batch_query", c.batch.text(1, len(c.key.parts)), true)
	if !ok {
		return
	}
	want := slices.Clone(columns)
	for _, p := range c.key.parts {
		if !slices.Contains(want, p.name) {
			want = append(want, p.name)
		}
	}
	// In another order they would give the same row another ETag.
	inValue := slices.DeleteFunc(slices.Clone(s.columns), func(name string) bool { return !slices.Contains(columns, name) })
	switch {
	case s.parameters != len(c.key.parts):
		c.report("batch_query", "must have no parameter but the list of keys")
	case !slices.Equal(slices.Sorted(slices.Values(s.columns)), slices.Sorted(slices.Values(want))) || !slices.Equal(inValue, columns):
		c.report("batch_query", "%s", c.src.redact("has the columns "+strings.Join(s.columns, ", ")+
			"; it must have those of query, in order, and the parts of key: "+strings.Join(want, ", ")))
	}
}

func (c check) filterQuery() shape {
	s, ok := c.describe("filter.query", c.keysQuery, c.key.declared)
	switch {
	case !ok:
	case s.parameters > 0:
		c.report("filter.query", "has a parameter, but must list every key")
	case c.key.declared && len(s.columns) != len(c.key.parts):
		c.report("filter.query", "has %d columns; it must have %d, one for each part of key", len(s.columns), len(c.key.parts))
	case c.key.declared:
		// Parts in another order would hide every row.
		for i, name := range s.columns {
			if at := c.key.index(name); at >= 0 && at != i {
				c.report("filter.query", "has the column %s in another place than key has", name)
			}
		}
	default:
		// Without key, it may be a statement that cannot be a subquery. It then has no columns here.
		s, _, _ = c.db.describe(c.ctx, c.keysQuery, true)
	}
	return s
}

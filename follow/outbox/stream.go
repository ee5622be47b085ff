package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/catalog"
	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/feed"
)

const (
	rowsAtOnce = 2000
	// maxRowLen is the most that is read of an old or a new row. What is cut short does not parse.
	maxRowLen = 8 << 10
	// statementTimeout ends a query to a server that has gone silent.
	statementTimeout = 10 * time.Second
)

// A stream reads the outbox, and deletes exactly the rows that it has read. Ids are given out
// before their transactions commit, so a row can appear below one that has been seen, and
// neither a cursor nor a range would do. purge.go has the exception.
type stream struct {
	Config
	*layout
	wants []feed.Want
	// Each look at the outbox has a number. drained is the last that found all there was.
	looks, drained atomic.Uint64
	invalidated    atomic.Int64 // the last id that may be purged
	hadRows        map[int]bool // of each table that is watched for TRUNCATE, once it has been looked at
}

func newStream(c *conn, l *layout) *stream {
	return &stream{Config: c.Config, layout: l, wants: c.wants, hadRows: make(map[int]bool)}
}

func (s *stream) Read(ctx context.Context, sink feed.Sink) error {
	if s.ordered {
		var purging sync.WaitGroup
		defer purging.Wait()
		purgeCtx, stop := context.WithCancel(ctx)
		defer stop()
		purging.Go(func() { s.purge(purgeCtx, sink.Ignored) })
	}

	// While Redis lacks some invalidations, their rows must stay. The stream then goes on above
	// them, so that one dead shard does not hold up every key, and comes back for them later.
	var above int64
	var watchedAt time.Time
	for {
		look := s.looks.Add(1)
		if time.Since(watchedAt) >= time.Second {
			if err := s.watch(ctx, sink, above); err != nil {
				return err
			}
			watchedAt = time.Now()
		}
		ids, err := s.readRows(ctx, sink, above)
		if err != nil {
			return err
		}
		sink.Commit(s.server)
		if len(ids) < rowsAtOnce && (above == 0 || s.ordered) {
			s.drained.Store(look)
		}

		if len(ids) > 0 || above != s.invalidated.Load() {
			if above, err = s.finish(ctx, sink, ids, above); err != nil {
				return err
			}
		}
		if len(ids) == rowsAtOnce {
			continue
		}
		if !clock.Sleep(ctx, s.PollEvery) {
			return ctx.Err()
		}
	}
}

// finish deletes the rows once they have been invalidated, and returns where the next look begins.
func (s *stream) finish(ctx context.Context, sink feed.Sink, ids []int64, above int64) (int64, error) {
	last := slices.Max(append(ids, above))
	safe, err := sink.Settle(ctx)
	switch {
	case err != nil:
		return 0, err
	case !safe:
		return last, nil
	case s.ordered:
		s.invalidated.Store(last)
		return last, nil
	case len(ids) == 0:
		return 0, nil
	}
	list := make([]string, len(ids))
	for i, id := range ids {
		list[i] = strconv.FormatInt(id, 10)
	}
	return 0, s.onOutbox(ctx, func(ctx context.Context, db catalog.Querier) error {
		_, err := db.ExecContext(ctx, s.deleteWhere+" id IN ("+strings.Join(list, ",")+")")
		return err
	})
}

// onOutbox runs one statement.
func (s *stream) onOutbox(ctx context.Context, run func(context.Context, catalog.Querier) error) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	if s.preamble == "" {
		return run(ctx, s.DB)
	}
	// A serializable transaction, which may be the default, could make a writer's fail.
	tx, err := s.DB.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	if _, err = tx.ExecContext(ctx, s.preamble); err == nil {
		err = run(ctx, tx)
	}
	if err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

func (s *stream) readRows(ctx context.Context, sink feed.Sink, above int64) (ids []int64, _ error) {
	query := fmt.Sprintf("SELECT id, table_name, substr(old_row, 1, %d), substr(new_row, 1, %[1]d) FROM %s WHERE id > %d ORDER BY id LIMIT %d",
		maxRowLen, s.table, above, rowsAtOnce)
	var id int64
	var table string
	var before, after sql.NullString
	err := s.onOutbox(ctx, func(ctx context.Context, db catalog.Querier) error {
		return catalog.Each(ctx, db, query, nil, func() {
			ids = append(ids, id)
			s.pass(sink, table, before, after)
		}, &id, &table, &before, &after)
	})
	return ids, err
}

// watch looks for what adds no row to the outbox: a restore, and a TRUNCATE that leaves a table empty.
func (s *stream) watch(ctx context.Context, sink feed.Sink, above int64) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	if s.ordered {
		return s.checkCursor(ctx, above)
	}
	for table, query := range s.emptiable {
		hasRows := false
		if err := catalog.Each(ctx, s.DB, query, nil, func() { hasRows = true }, new(int)); err != nil {
			return err
		}
		if had, known := s.hadRows[table]; !hasRows && (had || !known) {
			sink.Unknown(table, "the table is empty, and may have been truncated")
		}
		s.hadRows[table] = hasRows
	}
	return nil
}

// Visible need not wait, as a row of the outbox is seen along with its transaction's other changes.
func (*stream) Visible() func(context.Context) (bool, error) {
	return func(context.Context) (bool, error) { return true, nil }
}

func (s *stream) Head(context.Context) (func() bool, error) {
	begun := s.looks.Load()
	return func() bool { return s.drained.Load() > begun }, nil
}

func (*stream) Release(string) {}

func (*stream) Close() {}

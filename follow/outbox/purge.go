package outbox

// This file empties an outbox whose ids are in the order of the commits, as SQLite's are. A cursor
// then misses nothing, so reading need not wait for the write lock, which a busy writer can keep for long.

import (
	"context"
	"fmt"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/feed"
)

const purgeEvery = 500 * time.Millisecond

// purge deletes the rows that have been invalidated, until ctx ends. What it cannot delete now,
// it deletes later, and a successor would only invalidate it again.
func (s *stream) purge(ctx context.Context, ignored func(why string)) {
	var deleted int64
	for deletedAt := time.Now(); clock.Sleep(ctx, purgeEvery); {
		upTo := s.invalidated.Load()
		var err error
		if upTo > deleted {
			_, err = s.DB.ExecContext(ctx, fmt.Sprintf("%s id <= %d", s.deleteWhere, upTo))
		}
		switch {
		case err == nil:
			deleted, deletedAt = upTo, time.Now()
		case ctx.Err() == nil && time.Since(deletedAt) > statementTimeout:
			ignored("the outbox cannot be emptied, and grows: " + err.Error())
		}
	}
}

// checkCursor finds out whether the database has been restored, so that ids are used again.
func (s *stream) checkCursor(ctx context.Context, cursor int64) error {
	var last int64
	err := s.DB.QueryRowContext(ctx, "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?", s.table).Scan(&last)
	if err == nil && last < cursor {
		return fmt.Errorf("%w: the outbox has gone back", feed.ErrGap)
	}
	return err
}

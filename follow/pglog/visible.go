package pglog

// This file waits for commits to become visible. The server streams a commit once it is on disk,
// and shows it to queries only after any synchronous standby has it too.

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/levee/levee/internal/catalog"
)

// An unseen is the transactions that may not be visible yet.
type unseen struct {
	db *sql.DB

	mu   sync.Mutex
	xids []uint32
	// overflowed says that there were too many to list.
	overflowed bool

	// writers ran when the stream began without a checkpoint. Until writersUntil, or without
	// end if that is zero, the first batch waits for them.
	writers      []uint32
	writersUntil time.Time
}

// maxListed bounds the list while a batch waits and commits that need no standby go on.
const maxListed = 1 << 18

func (u *unseen) add(xid uint32) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.xids) == maxListed {
		u.overflowed = true
		return
	}
	u.xids = append(u.xids, xid)
}

const runningWriters = `
SELECT x.transactionid::text::int8 FROM pg_locks x WHERE x.locktype = 'transactionid' AND x.granted AND x.mode = 'ExclusiveLock'
AND x.virtualtransaction IN (SELECT virtualtransaction FROM pg_locks WHERE mode = 'RowExclusiveLock' AND relation::int8 = ANY ($1)
	AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`

// addRunningWriters is for a stream that begins at the end of the log. A commit just before that
// is not in it, and the InvalidateAll that stands for that commit must not come before it is visible.
// Such a transaction looks like any that is still running.
func (u *unseen) addRunningWriters(ctx context.Context, found *findings) (err error) {
	if !found.hasStandby { // a commit then becomes visible at once, so a long wait is for none
		u.writersUntil = time.Now().Add(time.Second)
	}
	var xid uint32
	return catalog.Each(ctx, u.db, runningWriters, []any{relationsOf(found.tables)}, func() { u.writers = append(u.writers, xid) }, &xid)
}

// test takes over the transactions so far, and returns a test of whether they have all ended.
func (u *unseen) test() func(context.Context) (bool, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	xids, writers, overflowed := u.xids, u.writers, u.overflowed
	u.xids, u.writers, u.overflowed = nil, nil, false
	return func(ctx context.Context) (bool, error) {
		if overflowed { // those that were left out are among the ones that still run
			var xid uint32
			err := catalog.Each(ctx, u.db, "SELECT transactionid::text::int8 FROM pg_locks WHERE locktype = 'transactionid'", nil,
				func() { xids = append(xids, xid) }, &xid)
			if overflowed = false; err != nil {
				return false, err
			}
		}
		var text string
		if err := u.db.QueryRowContext(ctx, "SELECT pg_current_snapshot()::text").Scan(&text); err != nil {
			return false, err
		}
		s, err := parseSnapshot(text)
		if err != nil {
			return false, err
		}
		if !u.writersUntil.IsZero() && time.Now().After(u.writersUntil) {
			writers = nil
		}
		xids, writers = slices.DeleteFunc(xids, s.hasEnded), slices.DeleteFunc(writers, s.hasEnded)
		return len(xids)+len(writers) == 0, nil
	}
}

// A snapshot says which transactions have ended: those before next, unless they are running.
// The stream has only the low 32 bits of an id, so these do too.
type snapshot struct {
	next    uint32
	running map[uint32]bool
}

// parseSnapshot reads a text such as 10:20:10,14,15.
func parseSnapshot(text string) (snapshot, error) {
	s := snapshot{running: make(map[uint32]bool)}
	for i, field := range strings.FieldsFunc(text, func(r rune) bool { return r == ':' || r == ',' }) {
		xid, err := strconv.ParseUint(field, 10, 64)
		switch {
		case err != nil:
			return s, fmt.Errorf("the snapshot %q: %w", text, err)
		case i == 1:
			s.next = uint32(xid)
		case i > 1:
			s.running[uint32(xid)] = true
		}
	}
	return s, nil
}

// hasEnded compares ids on a circle, as the server does.
func (s snapshot) hasEnded(xid uint32) bool { return int32(xid-s.next) < 0 && !s.running[xid] }

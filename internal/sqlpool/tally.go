package sqlpool

import (
	"database/sql"
	"slices"
	"time"

	"github.com/levee/levee/internal/clock"
)

// hangUp is the time that a server gets to notice a closed connection, as drivers do not
// wait for that. A permit is idle for this long whenever it moves between processes. On a
// host with several times more work than cores, MariaDB needed up to 5 ms.
const hangUp = 10 * time.Millisecond

// A tally works out, from readings of a pool, how many connections its server may count.
// database/sql does not say when it closes one, so that is dated by the reading that shows it.
type tally struct {
	last  sql.DBStats
	peaks []peak // the oldest first
}

// A peak is how many connections a pool had before it closed some, and until when they count.
type peak struct {
	connections int
	ends        clock.Instant
}

func (t *tally) note(stats sql.DBStats, now clock.Instant) {
	t.peaks = slices.DeleteFunc(t.peaks, func(p peak) bool { return p.ends <= now })
	// A connection that was opened and closed between two readings shows only in the
	// counters. However many did so, they were not all open at once beyond the pool's limit.
	counted := int(closings(stats) - closings(t.last))
	if counted > 0 || stats.OpenConnections < t.last.OpenConnections {
		before := max(t.last.OpenConnections, min(stats.OpenConnections+counted, t.last.MaxOpenConnections))
		t.peaks = append(t.peaks, peak{connections: before, ends: now.Add(hangUp)})
	}
	t.last = stats
}

// closings leaves out connections that were broken or over the limit, as database/sql does.
func closings(s sql.DBStats) int64 {
	return s.MaxIdleClosed + s.MaxIdleTimeClosed + s.MaxLifetimeClosed
}

func (t *tally) held() int {
	most := t.last.OpenConnections
	for _, p := range t.peaks {
		most = max(most, p.connections)
	}
	return most
}

func (t *tally) settlesIn(now clock.Instant) time.Duration {
	if len(t.peaks) == 0 {
		return 0
	}
	return t.peaks[len(t.peaks)-1].ends.Sub(now)
}

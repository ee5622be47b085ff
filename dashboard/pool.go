package dashboard

import (
	"cmp"
	"database/sql"
)

type poolReport struct {
	Name      string       `json:"name"`
	Origin    string       `json:"origin"` // empty if it is not known
	MaxOpen   int          `json:"max_open"`
	Open      int          `json:"open"`
	InUse     int          `json:"in_use"`
	Idle      int          `json:"idle"`
	PeakOpen  int          `json:"peak_open"`
	PeakInUse int          `json:"peak_in_use"`
	Waits     int64        `json:"waits"`
	WaitedMs  float64      `json:"waited_ms"`
	History   []poolSample `json:"history"`
}

// A poolSample has the highest of each gauge in its span, and the waits that began in it.
type poolSample struct {
	span
	MaxOpen int   `json:"max_open"`
	Open    int   `json:"open"`
	InUse   int   `json:"in_use"`
	Waits   int64 `json:"waits"`
}

type poolWatch struct {
	identity
	db                  *sql.DB
	waits               int64
	peakOpen, peakInUse int // database/sql keeps no peaks
	next                poolSample
	history             history[poolSample]
}

func watchPool(name string, db *sql.DB, now instant) *poolWatch {
	w := &poolWatch{
		identity: identity{cmp.Or(name, "database"), db},
		db:       db, waits: db.Stats().WaitCount, history: history[poolSample]{upTo: now},
	}
	w.poll()
	return w
}

func (w *poolWatch) poll() sql.DBStats {
	s, next := w.db.Stats(), &w.next
	inUse := s.InUse
	if s.WaitCount > w.waits {
		// A caller waits only for a full pool, even if that was over between two polls.
		inUse = max(inUse, s.MaxOpenConnections)
	}
	next.MaxOpen = s.MaxOpenConnections
	next.InUse = max(next.InUse, inUse)
	next.Open = max(next.Open, s.OpenConnections, inUse)
	next.Waits += s.WaitCount - w.waits
	w.waits = s.WaitCount
	w.peakOpen, w.peakInUse = max(w.peakOpen, next.Open), max(w.peakInUse, next.InUse)
	return s
}

func (w *poolWatch) sample(now instant) {
	if span, ok := w.history.until(now); ok {
		w.next.span = span
		w.history.add(w.next)
		w.next = poolSample{}
	}
}

func (w *poolWatch) report(since instant, origin string) poolReport {
	s := w.poll() // so that no peak is below the figure beside it
	return poolReport{
		Name: w.name, Origin: origin, MaxOpen: s.MaxOpenConnections, Open: s.OpenConnections, InUse: s.InUse, Idle: s.Idle,
		PeakOpen: w.peakOpen, PeakInUse: w.peakInUse, Waits: s.WaitCount, WaitedMs: milliseconds(s.WaitDuration),
		History: w.history.since(since),
	}
}

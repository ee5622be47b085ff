// Package status is what a process tells a dashboard of itself. A dashboard of the fleet calls the
// roll, and each Store answers by pub/sub. So Redis stores none of it, and a fleet that nobody
// watches pays nothing. docs/formats.md describes the messages.
//
// A time is given as an age in milliseconds, as no two clocks need agree.
package status

import (
	"fmt"
	"strings"
	"time"
)

// A Process is one Store.
type Process struct {
	ID      string `json:"id"`
	Program string `json:"program"`
	Host    string `json:"host"`
	PID     int    `json:"pid"`
	Age     int64  `json:"age"` // of the Store
	// Left is set in a Store's last message, by which a dashboard tells an exit from a process that is cut off.
	Left bool `json:"left,omitzero"`

	PendingWrites int        `json:"pending,omitzero"`
	Caches        []Cache    `json:"caches,omitzero"`
	Origins       []Origin   `json:"origins,omitzero"`
	Followers     []Follower `json:"followers,omitzero"`
}

// The places of a cache's counters. A later release only adds to them.
const (
	Local = iota // the first eleven are the ends of reads
	Redis
	Stale
	Filtered
	Loaded
	Shed
	Fallback
	Invalid
	Failed
	NotCached
	Abandoned
	Coalesced
	Loads
	LoadErrors
	BackgroundLoads
	LoadMicroseconds
	Writes
	DeferredWrites
	RedisFullErrors
	RedisOtherErrors
	Audited
	AuditMismatches

	ReadEnds = Abandoned + 1
)

// The places of an origin's counters.
const (
	Started = iota
	Succeeded
	Failures
	Timeouts
	ShedQueueFull
	ShedWaited
	ShedBreakerOpen
	BreakerOpenings
	// BusyMicroseconds is the time for which permits have been held, up to now. Its growth over
	// some time, divided by that time, is the average number of loads at once.
	BusyMicroseconds
)

// Counts only grow. They are a list, as a large fleet sends a great many.
type Counts []uint64

// At takes a counter that an earlier release does not have for zero.
func (c Counts) At(place int) uint64 {
	if place < len(c) {
		return c[place]
	}
	return 0
}

// Plus returns the sums.
func (c Counts) Plus(other Counts) Counts {
	sums := make(Counts, max(len(c), len(other)))
	for i := range sums {
		sums[i] = c.At(i) + other.At(i)
	}
	return sums
}

// Since returns the growth of each counter. One that has fallen has begun again from zero.
func (c Counts) Since(before Counts) Counts {
	growth := make(Counts, len(c))
	for i, n := range c {
		if growth[i] = n; n >= before.At(i) {
			growth[i] -= before.At(i)
		}
	}
	return growth
}

// LoadBounds end the buckets of a histogram of load times, but for the last.
var LoadBounds = [...]time.Duration{
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second,
}

// A Cache is a reading of one.
type Cache struct {
	Name         string `json:"name"`
	Origin       string `json:"origin,omitzero"` // empty for a private one
	Counts       Counts `json:"counts"`
	LoadTimes    Counts `json:"times"` // by LoadBounds
	Running      int    `json:"running,omitzero"`
	PeakRunning  int    `json:"peak,omitzero"`
	LocalEntries int    `json:"entries,omitzero"`
	Pins         int    `json:"pins,omitzero"`
	Audits       bool   `json:"audits,omitzero"`

	Filter    *Filter  `json:"filter,omitzero"`
	Slowest   Load     `json:"slowest,omitzero"`
	Slow      *Load    `json:"slow,omitzero"` // the longest that runs, or else the last, of those that took a second
	LastError *Failure `json:"error,omitzero"`
	HotKeys   []HotKey `json:"hot,omitzero"`
}

// A Filter is a reading of a cache's.
type Filter struct {
	InUse             bool    `json:"in_use"`
	Bytes             int     `json:"bytes"`
	Fill              float64 `json:"fill"`
	FalsePositiveRate float64 `json:"false_positive_rate"`
	Age               int64   `json:"age_ms"`
	Scans             uint64  `json:"scans"`
	FailedScans       uint64  `json:"failed_scans"`
	AuditMisses       uint64  `json:"audit_misses"`
}

// A Load is one call of a loader. For a batch, Key is the first.
type Load struct {
	Key     string  `json:"key"`
	Took    float64 `json:"took"` // in milliseconds, so far
	Running bool    `json:"running,omitzero"`
	Age     int64   `json:"age,omitzero"` // of its end
}

// A Failure is that of a load.
type Failure struct {
	Key  string `json:"key"`
	Text string `json:"text"`
	Age  int64  `json:"age"`
}

// A HotKey has its reads per second.
type HotKey struct {
	Key  string  `json:"key"`
	Rate float64 `json:"rate"`
}

// An Origin is a reading of one.
type Origin struct {
	Of any `json:"-"` // what it is a reading of

	Name        string `json:"name"`
	Counts      Counts `json:"counts"`
	Limit       int    `json:"limit"`
	Running     int    `json:"running,omitzero"`
	PeakRunning int    `json:"peak,omitzero"`
	Queued      int    `json:"queued,omitzero"`
	FleetLimit  int    `json:"fleet_limit,omitzero"`
	Processes   int    `json:"processes,omitzero"`
	BreakerOpen bool   `json:"breaker_open,omitzero"`
}

// A Follower is a reading of one.
type Follower struct {
	Name    string `json:"name"`
	Active  bool   `json:"active"`
	Lag     int64  `json:"lag_ms"`
	Problem string `json:"problem"`
	Rows    uint64 `json:"rows"`
	Clears  uint64 `json:"clears"`
}

// MaxErrorText is where the text of an error is cut.
const MaxErrorText = 1000

// ErrorText is empty for nil.
func ErrorText(err error) string {
	if err == nil {
		return ""
	}
	text := fmt.Sprint(err) // fmt survives an Error method that panics
	if len(text) > MaxErrorText {
		return strings.ToValidUTF8(text[:MaxErrorText], "") + "…"
	}
	return text
}

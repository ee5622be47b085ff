package compat

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A row is the service's Row. The zero row stands for a not-found.
type row struct {
	Key      string
	Revision int
}

// A database answers the loads of every process over HTTP. It counts them itself, so
// that no count depends on the library under test.
type database struct {
	url      string
	loadTime atomic.Int64 // a time.Duration

	mu     sync.Mutex
	rows   map[string]row
	loads  map[string]int // how often each key has been asked for
	counts counts
	gate   chan struct{} // if not nil, a load that has read its rows waits for this to close
}

type counts struct{ running, peak, scans int }

func startDatabase(t *testing.T) *database {
	db := &database{rows: make(map[string]row), loads: make(map[string]int)}
	routes := http.NewServeMux()
	routes.HandleFunc("/scan", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(db.scan()) // the process reports a broken reply
	})
	routes.HandleFunc("/load", func(w http.ResponseWriter, r *http.Request) {
		rows, gate := db.beginLoad(r.URL.Query()["key"])
		if gate != nil {
			select {
			case <-gate:
			case <-t.Context().Done():
			}
		}
		time.Sleep(time.Duration(db.loadTime.Load()))
		// The load stops counting before its reply, after which its permit may be used again.
		db.endLoad()
		_ = json.NewEncoder(w).Encode(rows) // the process reports a broken reply
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	db.url = server.URL
	return db
}

func (db *database) scan() map[string]row {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.counts.scans++
	return maps.Clone(db.rows)
}

func (db *database) beginLoad(keys []string) (map[string]row, chan struct{}) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.counts.running++
	db.counts.peak = max(db.counts.peak, db.counts.running)
	rows := make(map[string]row)
	for _, key := range keys {
		db.loads[key]++
		if r, found := db.rows[key]; found {
			rows[key] = r
		}
	}
	return rows, db.gate
}

func (db *database) endLoad() {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.counts.running--
}

// hold makes the loads that begin from now on wait. The function that it returns lets
// them end, and lets later loads through unless hold has been called again.
func (db *database) hold() (release func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	gate := make(chan struct{})
	db.gate = gate
	return func() { close(gate) }
}

// write inserts the key's row at revision 1, or raises its revision.
func (db *database) write(key string) row {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.rows[key] = row{key, db.rows[key].Revision + 1}
	return db.rows[key]
}

// insert writes n rows and returns their keys.
func (db *database) insert(prefix string, n int) []string {
	keys := newKeys(prefix, n)
	for _, key := range keys {
		db.write(key)
	}
	return keys
}

// newKeys puts the separators of the stored formats in each key, so that a build that
// splits or escapes a key differently fails.
func newKeys(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("%s: café %d", prefix, i)
	}
	return keys
}

func (db *database) row(key string) row {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.rows[key]
}

func (db *database) loadsOf(key string) int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.loads[key]
}

func (db *database) count() counts {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.counts
}

func (db *database) running() int { return db.count().running }

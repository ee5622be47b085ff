package dashboard

// This file reads what Redis itself knows of a fleet. The ledgers list the processes that do not
// answer a roll call, and a follower's record shows its lag when no process runs it.

import (
	"context"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/fleet"
	"github.com/levee/levee/internal/inside"
)

const (
	readTimeout = 5 * time.Second
	// A search passes every key of Redis, so it is rare. Names that a process answers with need none.
	searchEvery   = 30 * time.Minute
	searchTimeout = time.Minute
	// retiredAfter is the lag at which a follower that nobody runs is taken for one that has been removed.
	retiredAfter = time.Hour
)

type names struct{ origins, followers []string }

// stored is one reading. It is not changed afterwards.
type stored struct {
	ledgers map[string]*fleet.Snapshot
	lags    map[string]time.Duration
}

// records reads in the background, so that a slow ledger holds up no round.
type records struct {
	inside.Store
	workers sync.WaitGroup

	mu                 sync.Mutex
	latest             stored
	found              names
	reading, searching bool
	searchedAt         time.Time
}

func newRecords(store inside.Store) *records { return &records{Store: store} }

// refresh starts a reading for the given names, and those that a search has found.
func (r *records) refresh(ctx context.Context, known names) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.reading {
		r.reading = true
		all := names{slices.Concat(known.origins, r.found.origins), slices.Concat(known.followers, r.found.followers)}
		r.workers.Go(func() { r.read(ctx, all) })
	}
	if !r.searching && time.Since(r.searchedAt) > searchEvery && r.Pipe.AllUp() {
		r.searching = true
		r.workers.Go(func() { r.search(ctx) })
	}
}

func (r *records) last() stored {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest
}

func (r *records) wait() { r.workers.Wait() }

// read leaves out what it cannot read. The processes that answer are shown all the same.
func (r *records) read(ctx context.Context, all names) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	client, s := r.Pipe.Client(), stored{map[string]*fleet.Snapshot{}, map[string]time.Duration{}}
	for _, origin := range slices.Compact(slices.Sorted(slices.Values(all.origins))) {
		if ledger, err := fleet.Inspect(ctx, client, r.Names, origin); err == nil {
			s.ledgers[origin] = ledger
		}
	}
	for _, follower := range slices.Compact(slices.Sorted(slices.Values(all.followers))) {
		current, _ := strconv.ParseInt(client.HGet(ctx, r.Names.Follower(follower), "current").Val(), 10, 64)
		if now, err := client.Time(ctx).Result(); err == nil && now.Sub(time.UnixMicro(current)) < retiredAfter {
			s.lags[follower] = now.Sub(time.UnixMicro(current))
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latest, r.reading = s, false
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// search finds the names of ledgers and followers. If it fails, as without the right to SCAN, it keeps what it has found.
func (r *records) search(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	ledgers, followers := r.Names.Ledger("")[0], r.Names.Follower("")
	scan := func(ctx context.Context, server redis.Cmdable) error {
		const keysAtOnce = 1000
		keys := server.Scan(ctx, 0, globEscaper.Replace(r.Names.Prefix)+":[lf][eo][dl][gl]*", keysAtOnce).Iterator() // ledger or follower
		for key := range keys.Vals(ctx) {
			r.mu.Lock()
			r.found.origins = addName(r.found.origins, key, ledgers)
			r.found.followers = addName(r.found.followers, key, followers)
			r.mu.Unlock()
		}
		return keys.Err()
	}
	if cluster, ok := r.Pipe.Client().(*redis.ClusterClient); ok {
		_ = cluster.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error { return scan(ctx, master) })
	} else {
		_ = scan(ctx, r.Pipe.Client())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.searching, r.searchedAt = false, time.Now()
}

func addName(list []string, key, prefix string) []string {
	escaped, has := strings.CutPrefix(key, prefix)
	if name, err := url.QueryUnescape(escaped); has && err == nil && !slices.Contains(list, name) {
		return append(list, name)
	}
	return list
}

package status

// This file is a process's side of a roll call.

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

// MaxCaches bounds an answer. It has those that have been read most.
const MaxCaches = 100

// A Roll answers for one Store.
type Roll struct {
	pipe     *pipe.Pipe
	names    wire.Names
	deferred func() int
	opened   clock.Instant

	silent    atomic.Bool
	answering sync.Mutex // held while an answer is made

	mu       sync.Mutex
	parts    map[*func(*Process)]struct{}
	answered clock.Instant
	every    time.Duration // of the call that was answered last; 0 if none has been
}

// NewRoll returns a roll that has no part yet. deferred counts the Store's deferred writes.
func NewRoll(p *pipe.Pipe, names wire.Names, deferred func() int) *Roll {
	return &Roll{pipe: p, names: names, deferred: deferred, opened: clock.Now(), parts: make(map[*func(*Process)]struct{})}
}

// Add has a part fill in its share of each answer, until remove is called.
func (r *Roll) Add(part func(*Process)) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.parts[&part] = struct{}{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.parts, &part)
	}
}

// Silence is for a Store that only watches the fleet, and is no part of it.
func (r *Roll) Silence() { r.silent.Store(true) }

// Called takes the body of a call, which is the time between two of them in milliseconds. It does
// not block. Every dashboard hears every answer, so more dashboards do not get more of them.
func (r *Roll) Called(body string) {
	const shortest = 200 * time.Millisecond
	millis, _ := strconv.ParseUint(body, 10, 20)
	every := max(time.Duration(millis)*time.Millisecond, shortest)
	r.mu.Lock()
	defer r.mu.Unlock()
	now := clock.Now()
	if r.silent.Load() || now.Sub(r.answered) < max(min(every, r.every)*2/3, shortest) || !r.answering.TryLock() {
		return
	}
	r.answered, r.every = now, every
	parts := slices.Collect(maps.Keys(r.parts))
	go func() {
		defer r.answering.Unlock()
		r.answer(parts)
	}()
}

func (r *Roll) answer(parts []*func(*Process)) {
	host, _ := os.Hostname() // a process without one is still told apart by its id
	p := Process{
		ID: r.names.Process, Program: filepath.Base(os.Args[0]), Host: host, PID: os.Getpid(),
		Age: clock.Now().Sub(r.opened).Milliseconds(), PendingWrites: r.deferred(),
	}
	for _, part := range parts {
		(*part)(&p)
	}
	slices.SortFunc(p.Caches, func(a, b Cache) int {
		return cmp.Or(cmp.Compare(b.Counts.Reads(), a.Counts.Reads()), cmp.Compare(a.Name, b.Name))
	})
	p.Caches = p.Caches[:min(len(p.Caches), MaxCaches)]
	r.send(p)
}

func (r *Roll) send(p Process) {
	if text, err := json.Marshal(p); err == nil {
		r.pipe.Send(publish(r.pipe, r.names, r.names.StatusChannel(), text)) // one that is lost shows as a silent process
	}
}

// Reads adds up the ends of a cache's reads.
func (c Counts) Reads() (n uint64) {
	for end := range ReadEnds {
		n += c.At(end)
	}
	return n
}

// publish goes by way of a shard that is up, if there is one. A Cluster passes the message on to all.
func publish(p *pipe.Pipe, names wire.Names, channel string, message []byte) *pipe.Call {
	const tries = 16
	key := names.Since(0)
	for tag := 1; tag < tries && !p.Up(key); tag++ {
		key = names.Since(tag)
	}
	return pipe.Command(key, "publish", channel, message)
}

// Close waits for an answer that is being made, and allows no other. If a dashboard is watching, it
// tells it that the Store has left.
func (r *Roll) Close() {
	const watchedFor = time.Minute
	r.mu.Lock()
	r.Silence()
	watched := r.every > 0 && clock.Now().Sub(r.answered) < watchedFor
	r.mu.Unlock()
	r.answering.Lock()
	defer r.answering.Unlock()
	if watched {
		r.send(Process{ID: r.names.Process, Left: true})
	}
}

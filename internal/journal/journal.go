// Package journal numbers the fleet's writes and keeps the latest of them in Redis.
// docs/formats.md describes how.
//
// Messages bring each entry to every process, but nothing rests on their arrival. A
// process knows how far it has got, so it sees a gap and reads what it has missed. If that
// is no longer there, it knows this too. Since an entry is safe once it is appended, Redis
// can also hold entries back for a moment and deliver many as one message.
//
// The journal also tells a reader with ReplicaLag when each key was written.
package journal

import (
	_ "embed" // for the scripts
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

var (
	//go:embed common.lua
	commonLua string
	//go:embed append.lua
	appendLua string
	//go:embed read.lua
	readLua string

	// Format1Lua has the functions that tell whether a process of format 1 is there.
	//
	//go:embed format1.lua
	Format1Lua string
	// AppendLua has the function append, for a script that is called with [Journal.Arguments].
	AppendLua = commonLua + Format1Lua + appendLua

	appendScript = pipe.NewScript(AppendLua + `
local now = time()
redis.call('EXPIRE', journal, JOURNAL_SECONDS) -- a full server allows the rest after this
return append(now)`)
	readScript    = pipe.NewScript(commonLua + readLua)
	format1Script = pipe.NewScript(Format1Lua + `return {format1MayBeThere(KEYS[1], ARGV[1]) and 1 or 0}`)
)

// tags are the hash tags of the main journal and of a Cluster's two spare ones. Their
// slots lie in different thirds, so one dead shard leaves a journal to write to.
//
// There is no journal for each shard. Every process reads every journal once a second, so
// their number must not grow with the Cluster. Nor would it save a step, as a record and
// its journal would still be in different slots.
var tags = [...]int{0, 1, 3}

// A Follower is told what the journals hold. Its methods must not block.
type Follower interface {
	// Apply takes an entry. It may get one twice, or before an earlier one.
	Apply(Entry)
	// Behind says that entries have not arrived, and a read would bring them.
	Behind()
	// Opened says that a journal has been read for the first time. Its entries up to then are passed over.
	Opened()
	// Lost says that entries may have been missed for good. wentBack is set if j's server
	// has lost recent history, as opposed to old entries or the whole key.
	Lost(j *Journal, wentBack bool)
}

// A Set is the journals of one Store.
type Set struct {
	pipe     *pipe.Pipe
	names    wire.Names
	follower Follower
	journals []*Journal // the main one first
	format1  atomic.Bool
	memory   memory
}

// A Journal is one list of entries, and how far this process has got in it.
type Journal struct {
	*Set
	tag    int
	key    string
	header string // the first line of its messages

	mu     sync.Mutex
	cursor cursor
}

// A cursor is how far a process has applied every entry of a journal.
type cursor struct {
	position
	began     int64  // when the journal was made; 0 until it has been read
	successor bool   // it is known to have replaced another
	jumps     uint64 // how often the cursor has been set to the journal's end
}

// New returns the journals of a Store.
func New(p *pipe.Pipe, names wire.Names, follower Follower) *Set {
	s := &Set{pipe: p, names: names, follower: follower}
	for _, tag := range tags {
		s.journals = append(s.journals, &Journal{Set: s, tag: tag, key: names.Journal(tag), header: messageStart + strconv.Itoa(tag) + "\n"})
		if !p.IsCluster() {
			break
		}
	}
	return s
}

// All returns the journals, the main one first.
func (s *Set) All() []*Journal { return s.journals }

// Main returns the journal that takes every entry while its shard is up.
func (s *Set) Main() *Journal { return s.journals[0] }

// Shard returns the shard that has the journal, or nil if that is not known.
func (j *Journal) Shard() *pipe.Shard { return j.pipe.Shard(j.key) }

// Up reports whether the journal's shard takes calls.
func (j *Journal) Up() bool { return j.pipe.Up(j.key) }

const messageStart = "3 "

// Hear takes a message from the journals' channel.
func (s *Set) Hear(message string) {
	if !strings.HasPrefix(message, messageStart) {
		return
	}
	_, text, _ := strings.Cut(message, "\n")
	s.memory.add(text)
	entries := parseEntries(text)
	for _, j := range s.journals {
		if strings.HasPrefix(message, j.header) {
			j.mu.Lock()
			defer j.mu.Unlock()
			j.take(entries)
			return
		}
	}
	for _, e := range entries { // a spare journal of a Cluster that this process sees as one server
		s.follower.Apply(e.Entry)
	}
}

// take applies the entries that are news. The caller holds the lock.
func (j *Journal) take(entries []numbered) {
	for _, e := range entries {
		switch {
		case e.follows(j.cursor.position):
			j.follower.Apply(e.Entry)
			j.cursor.position = e.position
		case e.number <= j.cursor.number && e.stamp <= j.cursor.stamp:
			// A read has brought it already. If it only looks so, because the journal has
			// gone back and the new server's clock is behind, the next read shows that.
		default:
			j.follower.Apply(e.Entry)
			j.follower.Behind()
		}
	}
}

// Package wire names what levee keeps in Redis, and is the format of the
// messages between processes. docs/formats.md describes both.
package wire

import (
	"crypto/rand"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// Names are the keys and channels of one Store.
type Names struct {
	Prefix  string
	Process string // this Store, among all that share the Redis
	Channel string // carries every message but the journals' entries
	// FormerChannel is where processes of format 1 that have the same client as this one
	// send and listen, if that is not Channel.
	FormerChannel string
}

// NewNames returns the names of a new Store. The channel has the database's
// number in it because Redis shares channels between its databases.
func NewNames(prefix string, db int) Names {
	return Names{Prefix: prefix, Process: rand.Text()[:16], Channel: prefix + ":events:" + strconv.Itoa(db)}
}

// JournalChannel carries the entries of the journals.
func (n Names) JournalChannel() string { return n.Channel + ":journal" }

// StatusChannel carries the answers to a roll call, which only dashboards hear.
func (n Names) StatusChannel() string { return n.Channel + ":status" }

// Echo is the channel that this Store alone hears: its own heartbeats, and ledgers' messages to it.
func (n Names) Echo() string { return n.EchoPrefix() + n.Process }

// EchoPrefix is what comes before the process in the name of such a channel.
func (n Names) EchoPrefix() string { return n.Prefix + ":echo:" }

// Mark is the key of this Store's last heartbeat on the shard that owns tag.
func (n Names) Mark(tag int) string {
	return n.Prefix + ":mark:{" + strconv.Itoa(tag) + "}:" + n.Process
}

// Since is the key that says when, and on which server, levee's data on that shard began.
func (n Names) Since(tag int) string { return n.Prefix + ":since:{" + strconv.Itoa(tag) + "}" }

// Journal is the key of a journal of writes. It shares a Cluster slot with Since(tag).
func (n Names) Journal(tag int) string { return n.Prefix + ":journal:{" + strconv.Itoa(tag) + "}" }

// TagLog is the key that says when each tag was last invalidated. It shares a Cluster slot with the main journal.
func (n Names) TagLog() string { return n.Prefix + ":tags:{0}" }

// Follower is the key of a follower's lease and checkpoint.
func (n Names) Follower(name string) string { return n.Prefix + ":follower:" + Escape(name) }

// Ledger is the keys of an origin's permits: the ledger of format 1, the roster, and the
// roster's indexes. The first is the hash tag of the rest, which puts all on one Cluster slot.
func (n Names) Ledger(origin string) []string {
	ledger := n.Prefix + ":ledger:" + Escape(origin)
	roster := n.Prefix + ":roster:{" + ledger + "}"
	return []string{ledger, roster, roster + ":due", roster + ":line", roster + ":spare", roster + ":seats", roster + ":parts"}
}

// Escape makes a name safe inside a key or a message: it has no ':', space or brace.
func Escape(name string) string { return url.QueryEscape(name) }

// Cache is the names of one cache.
type Cache struct {
	Names
	Name string // escaped
	// FilterKeys are those of the filter, its scan and its upload, on one Cluster slot.
	FilterKeys []string
	records    string
}

// Cache returns the names of the cache with the given name.
func (n Names) Cache(name string) Cache { return n.escaped(Escape(name)) }

// TagsName is the name under which tags are written. No cache's is the same, once escaped.
const TagsName = "*tags"

// Tags returns the names under which tags are written, as if they were the keys of a cache.
func (n Names) Tags() Cache { return n.escaped(TagsName) }

func (n Names) escaped(name string) Cache {
	filter := n.Prefix + ":filter:{" + name + "}"
	return Cache{Names: n, Name: name, FilterKeys: []string{filter, filter + ":scan", filter + ":upload"}, records: n.Prefix + ":record:" + name + ":"}
}

// Record is the key of one cache key's record.
func (c Cache) Record(id string) string { return c.records + id }

// Generation is the key of the cache's generation.
func (c Cache) Generation() string { return c.Generations() + c.Name }

// Generations is what the key of every generation begins with.
func (n Names) Generations() string { return n.Prefix + ":generation:" }

// CacheOfGeneration returns the unescaped name of the cache whose generation has the given key.
// What Escape cannot have written is no cache's: the tags' key, or one under a longer prefix.
func (n Names) CacheOfGeneration(key string) (name string, ok bool) {
	name, err := url.QueryUnescape(strings.TrimPrefix(key, n.Generations()))
	return name, err == nil && name != "" && n.Cache(name).Generation() == key
}

// ParseGeneration reads the value of that key. raised says that an InvalidateAll has given the
// number, which is 0 if the value is damaged.
func ParseGeneration(stored string) (number int64, raised bool) {
	var raisedAt int64
	if _, err := fmt.Sscanf(stored, "1 %d %d", &number, &raisedAt); err != nil {
		return 0, false
	}
	return max(number, 0), raisedAt != 0
}

// Claim is the key that says which of the cache's writes a process is repeating, after the
// shard that owns tag has lost them.
func (c Cache) Claim(tag int) string {
	return c.Prefix + ":claim:{" + strconv.Itoa(tag) + "}:" + c.Name
}

// HotKeys is the key of the board on which processes post the cache's hot keys.
func (c Cache) HotKeys() string { return c.Prefix + ":hot:" + c.Name }

// Message renders a message about the cache.
func (c Cache) Message(kind Kind, body string) string {
	return Message{Kind: kind, Sender: c.Process, Name: c.Name, Body: body}.String()
}

// A Kind says what a message is about. A process ignores kinds that it does not know.
type Kind string

// The kinds of message, and what their body is.
const (
	Released Kind = "r" // a lease that someone waits for has ended; the key
	Failed   Kind = "x" // the same, and its load failed; the key
	Withheld Kind = "u" // the same, and its result was only for its own process; the key
	Built    Kind = "f" // a scan has begun, or there is a new filter to download; nothing
	Members  Kind = "m" // the origin's members are to report to its ledger; nothing
	RollCall Kind = "c" // every process is to send its status; the milliseconds between two calls

	// Processes of format 1 announce writes with these, where later ones use a journal.
	Written Kind = "w" // a key was written; the key
	Raised  Kind = "g" // the generation went up; the new one
	Added   Kind = "a" // a written key is now in the fleet's filter; the key
)

// FromJournal is the sender of the messages that repeat a journal's entries for
// processes of format 1.
const FromJournal = "journal"

// A Message is one announcement to the fleet.
type Message struct {
	Kind   Kind
	Sender string
	Name   string // of a cache or an origin, escaped
	Body   string
}

const formatVersion = "1"

// String renders m as "version kind sender name body". The body comes last, so
// it may hold any bytes and a script may append it.
func (m Message) String() string {
	return formatVersion + " " + string(m.Kind) + " " + m.Sender + " " + m.Name + " " + m.Body
}

// Parse is the inverse of Message.String.
func Parse(text string) (Message, bool) {
	f := strings.SplitN(text, " ", 5)
	if len(f) != 5 || f[0] != formatVersion {
		return Message{}, false
	}
	return Message{Kind: Kind(f[1]), Sender: f[2], Name: f[3], Body: f[4]}, true
}

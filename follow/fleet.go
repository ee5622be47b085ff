package follow

// This file keeps the record in Redis through which the processes of a follower take turns.

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed" // for the script
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/inside"
	"github.com/levee/levee/internal/pipe"
)

// A checkpoint says how far the changes have been invalidated, and on what terms that holds.
type checkpoint struct {
	// Position is the source's. Without one, nothing is known.
	Position string `json:"position"`
	// Versions has the version of each rule's table, by the rule's id.
	Versions map[string]string `json:"versions"`
	// Servers names the Redis servers that took the invalidations. One that has since restarted or
	// failed over may have lost some, and only the author's Store can repeat those.
	Servers []string `json:"servers"`
	Author  string   `json:"author"`

	lost string // why there is no Position
}

func (c checkpoint) whyNone() string { return cmp.Or(c.lost, "there is no checkpoint") }

// An action is what a process asks of the lease.
type action string

const (
	look   action = "look"
	claim  action = "claim"
	renew  action = "renew"
	resign action = "resign"
)

// A report is what a process tells the others. Only that of the lease's holder is kept.
type report struct {
	replaces   string // the holder whose lease a claim takes, though it has not ended
	checkpoint *checkpoint
	currentAt  clock.Instant
	problem    error
}

// A record is what the others had told.
type record struct {
	granted bool
	holder  string // another process that has the lease, if any
	// heldUntil is when its lease ends, or would have if it had not been taken away.
	heldUntil  clock.Instant
	rules      []string
	checkpoint checkpoint
	currentAt  clock.Instant
	problem    error
}

// A fleet is all the processes that run one follower.
type fleet interface {
	exchange(action, report) (record, error)
	// isOwn reports whether this process has written the checkpoint.
	isOwn(checkpoint) bool
	// haveAllWrites returns the Redis servers, and whether they have every write of this process.
	haveAllWrites() (servers []string, ok bool)
	// catchUp waits until this process has heard of the others' writes.
	catchUp(context.Context)
}

// alone is the fleet of a follower without a Store.
type alone struct{}

func (alone) exchange(action, report) (record, error) { return record{granted: true}, nil }
func (alone) isOwn(checkpoint) bool                   { return true }
func (alone) haveAllWrites() ([]string, bool)         { return nil, true }
func (alone) catchUp(context.Context)                 {}

//go:embed lease.lua
var leaseLua string

var leaseScript = pipe.NewScript(leaseLua)

// leaseLasts is how long a process that dies holds up the others.
const leaseLasts = 5 * time.Second

// maxProblemLen bounds the text that every process reads each second.
const maxProblemLen = 1000

type inRedis struct {
	store     inside.Store
	key       string
	me, rules string
	// anchor is from the last reply. Its local time is from after that, so a stamp errs early.
	anchor clock.Anchor
}

func newFleet(store *levee.Store, p *plan) fleet {
	if store == nil {
		return alone{}
	}
	s := inside.OfStore(store)
	return &inRedis{store: s, key: s.Names.Follower(p.name), me: rand.Text()[:16], rules: strings.Join(p.ruleIDs(), " ")}
}

var errStarting = errors.New("follow: waiting for Redis")

func (r *inRedis) exchange(a action, mine report) (record, error) {
	if r.store.Link.Servers() == nil { // no checkpoint could be judged
		return record{}, errStarting
	}
	var stored []byte
	var current clock.Stamp
	var problem string
	if mine.checkpoint != nil {
		c := *mine.checkpoint
		c.Author = r.me
		stored, _ = json.Marshal(c) // it is all strings
	}
	if mine.currentAt != 0 {
		current = r.anchor.Stamp(mine.currentAt)
	}
	if mine.problem != nil {
		problem = fmt.Sprintf("%.*s", maxProblemLen, mine.problem)
	}

	sent := clock.Now()
	call := leaseScript.Call(r.key, r.me, string(a), leaseLasts.Milliseconds(), r.rules, mine.replaces, stored, int64(current), problem)
	reply, err := r.store.Pipe.Do(call.Urgent()).Reply(8)
	if err != nil {
		return record{}, fmt.Errorf("follow: cannot use Redis: %w", err)
	}
	r.anchor = clock.Anchor{Local: clock.Now(), Redis: clock.Stamp(reply.Int(0))}

	theirs := record{granted: reply.Int(1) == 1, holder: reply.Text(2), rules: strings.Fields(reply.Text(3))}
	theirs.heldUntil = r.anchor.Local.Add(time.Duration(reply.Int(7)) * time.Microsecond)
	if json.Unmarshal([]byte(reply.Text(4)), &theirs.checkpoint) != nil {
		theirs.checkpoint = checkpoint{}
	}
	if stamp := clock.Stamp(reply.Int(5)); stamp != 0 {
		theirs.currentAt = min(clock.Anchor{Local: sent, Redis: r.anchor.Redis}.Instant(stamp), sent)
	}
	if text := reply.Text(6); text != "" {
		theirs.problem = errors.New(text)
	}
	return theirs, nil
}

func (r *inRedis) isOwn(c checkpoint) bool { return c.Author == r.me }

func (r *inRedis) haveAllWrites() ([]string, bool) {
	servers := r.store.Link.Servers() // first; see its comment
	return servers, r.store.Link.Deferred() == 0
}

func (r *inRedis) catchUp(ctx context.Context) { r.store.Link.CatchUp(ctx) }

// includes reports whether all has each of some.
func includes(all, some []string) bool {
	return !slices.ContainsFunc(some, func(s string) bool { return !slices.Contains(all, s) })
}

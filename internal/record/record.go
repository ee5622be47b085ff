package record

import (
	"crypto/rand"
	_ "embed" // for the scripts
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

var (
	//go:embed common.lua
	commonLua string
	//go:embed lease.lua
	leaseLua string
	//go:embed renew.lua
	renewLua string
	//go:embed fill.lua
	fillLua string
	//go:embed write.lua
	writeLua string
	//go:embed slide.lua
	slideLua string

	leaseScript = pipe.NewScript(commonLua + leaseLua)
	renewScript = pipe.NewScript(commonLua + renewLua)
	fillScript  = pipe.NewScript(commonLua + fillLua)
	writeScript = pipe.NewScript(commonLua + writeLua)
	slideScript = pipe.NewScript(commonLua + slideLua)
)

// Records builds the calls on one version of one cache's records, and reads
// their replies. An id is the text of a cache key.
type Records struct {
	names wire.Cache

	// Arguments of every call, boxed once.
	headerField, valueField, channel, leaseMs any

	size pipe.SizeEstimate
}

// New returns the records of a cache.
func New(names wire.Cache, version string, leaseTTL time.Duration) *Records {
	return &Records{
		names:       names,
		headerField: "h:" + version,
		valueField:  "v:" + version,
		channel:     names.Channel,
		leaseMs:     milliseconds(leaseTTL),
	}
}

func milliseconds(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return (d - 1).Milliseconds() + 1
}

// NoteSize takes the size of a value that has been read or loaded.
func (r *Records) NoteSize(bytes int) { r.size.Note(bytes) }

// Key returns the Redis key of a record.
func (r *Records) Key(id string) string { return r.names.Record(id) }

// A Look is what a call found in a record.
type Look struct {
	Anchor clock.Anchor
	Header string // names the fill that was found, readable or not; "" if none
	Value  Value  // valid if Found
	Found  bool

	Leased   bool          // another flight holds the lease
	LeaseEnd clock.Instant // unless it is renewed
	Won      bool          // the lease is ours
	New      bool          // if Won: there was no record
	LagEnd   clock.Instant // if Won: until when a replica may lack the last write
}

// Read returns the call that reads a record. It is no script, as hits are most
// of what Redis does.
func (r *Records) Read(id string) *pipe.Call {
	key := r.names.Record(id)
	return pipe.Command(key, "hmget", key, r.headerField, r.valueField, "lease").Timed().Expecting(&r.size)
}

// Found reads the reply to Read. What belongs to an earlier generation is left out.
func Found(c *pipe.Call, generation int64) (Look, error) {
	reply, err := c.Reply(3)
	if redis.HasErrorPrefix(err, "WRONGTYPE") {
		return Look{}, ErrUnreadable
	} else if err != nil {
		return Look{}, err
	}
	look := Look{Anchor: c.Anchor()}
	if lease := strings.Fields(reply.Text(2)); len(lease) == 3 {
		leased, _ := strconv.ParseInt(lease[1], 10, 64) // zero, if damaged, is no lease
		deadline, _ := strconv.ParseInt(lease[2], 10, 64)
		look.Leased = leased >= generation && clock.Stamp(deadline) > look.Anchor.Redis
		look.LeaseEnd = look.Anchor.Instant(clock.Stamp(deadline))
	}
	if reply.Text(0) != "" {
		err = look.take(reply.Text(0), reply.Text(1), generation)
	}
	return look, err
}

func (l *Look) take(header, data string, generation int64) (err error) {
	l.Header = header
	l.Value, err = parse(header, data, l.Anchor)
	l.Found = err == nil && l.Value.Generation >= generation
	return err
}

// Slide returns the call that gives the value that was found later times.
func (r *Records) Slide(id string, found Look, fresh, keep clock.Instant) *pipe.Call {
	v := found.Value
	v.Fresh, v.Keep = fresh, keep
	return slideScript.Call(r.names.Record(id), r.headerField, found.Header, header(v, found.Anchor))
}

// A Lease is the right to fill a record.
type Lease struct {
	Token      string
	Generation int64
	Anchor     clock.Anchor // when it was granted
	New        bool         // it made the record, which so holds no other version
}

var (
	tokenPrefix = rand.Text()[:16]
	tokenCount  atomic.Uint64
)

// NewToken returns a token that no other attempt, in any process, has.
func NewToken() string { return tokenPrefix + strconv.FormatUint(tokenCount.Add(1), 36) }

// Acquire returns the call that asks for the lease, unless the record has a
// fresh value whose header is not seen. With no token it only looks. Either way,
// if another holds the lease, the end of that lease will be announced.
func (r *Records) Acquire(id, seen string, l Lease) *pipe.Call {
	return leaseScript.Call(r.names.Record(id), r.headerField, r.valueField, seen, l.Token, l.Generation, r.leaseMs).
		Expecting(&r.size)
}

// Acquired reads the reply to Acquire.
func Acquired(c *pipe.Call, generation int64) (Look, error) {
	reply, err := c.Reply(2)
	if err != nil {
		return Look{}, err
	}
	look := Look{Anchor: clock.Anchor{Local: c.Anchor().Local, Redis: clock.Stamp(reply.Int(1))}}
	switch when := look.Anchor.Instant(clock.Stamp(reply.Int(2))); reply.Text(0) {
	case "value":
		err = look.take(reply.Text(2), reply.Text(3), generation)
	case "held":
		look.Leased, look.LeaseEnd = true, when
	case "new":
		look.Won, look.New = true, true
	case "won":
		look.Won, look.LagEnd = true, when
	}
	return look, err
}

// Renew returns the call that extends a lease.
func (r *Records) Renew(id string, l Lease) *pipe.Call {
	return renewScript.Call(r.names.Record(id), l.Token, l.Generation, r.leaseMs).Urgent()
}

// Fill returns the call that stores v and ends the lease.
func (r *Records) Fill(id string, l Lease, v Value) *pipe.Call {
	v.Generation = l.Generation
	args := append(make([]any, 0, 9), l.Token, r.channel, r.names.Message(wire.Released, id),
		r.headerField, header(v, l.Anchor), r.valueField, v.Data, int64(l.Anchor.Redis))
	if keep := l.Anchor.Stamp(v.Keep); l.New && keep < clock.NeverStamp {
		args = append(args, int64(keep+999)/1000) // spares the script working it out
	}
	return fillScript.Call(r.names.Record(id), args...).Urgent()
}

// Discard returns the call that ends a lease whose load found something that is
// not to be cached. The value before it is out of date, and goes.
func (r *Records) Discard(id string, l Lease) *pipe.Call {
	return fillScript.Call(r.names.Record(id), l.Token, r.channel, r.names.Message(wire.Released, id), r.headerField, "", r.valueField, "", 0)
}

// Release returns the call that ends a lease with nothing changed. Those who wait
// for it hear a message of the given kind.
func (r *Records) Release(id string, l Lease, kind wire.Kind) *pipe.Call {
	return fillScript.Call(r.names.Record(id), l.Token, r.channel, r.names.Message(kind, id), "", "", "", "", 0)
}

// Accepted reads the reply to Renew, Fill, Discard or Release: whether the lease was still ours.
func Accepted(c *pipe.Call) (bool, error) {
	reply, err := c.Reply(1)
	return reply.Int(0) == 1, err
}

// Invalidate returns the call that empties a record and announces it. For lag
// from then, loads of the key are told that a replica may lack the write.
func Invalidate(names wire.Cache, id string, lag time.Duration) *pipe.Call {
	return writeScript.Call(names.Record(id), names.Channel, names.Message(wire.Written, id), "", 0, 0, milliseconds(lag))
}

// Seize is Invalidate, and also takes the lease. A Set is Seize and then Fill:
// a plain write that timed out could land late, over a newer value.
func (r *Records) Seize(id string, lag time.Duration, l Lease) *pipe.Call {
	return writeScript.Call(r.names.Record(id), r.channel, r.names.Message(wire.Written, id),
		l.Token, l.Generation, r.leaseMs, milliseconds(lag))
}

// Seized reads the reply to Seize: when the lease was granted.
func Seized(c *pipe.Call) (clock.Anchor, error) {
	reply, err := c.Reply(1)
	if err != nil {
		return clock.Anchor{}, err
	}
	return clock.Anchor{Local: c.Anchor().Local, Redis: clock.Stamp(reply.Int(0))}, nil
}

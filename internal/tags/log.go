package tags

import (
	_ "embed" // for the scripts
	"strconv"
	"strings"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pipe"
)

var (
	//go:embed common.lua
	commonLua string
	//go:embed write.lua
	writeLua string
	//go:embed read.lua
	readLua string

	writeScript = pipe.NewScript(commonLua + writeLua)
	readScript  = pipe.NewScript(commonLua + readLua)
)

// A Log is the fleet's record, in Redis, of when each tag was last invalidated. It keeps a
// Table in step with that. Its methods that return a call do not send it.
type Log struct {
	Key   string
	Table *Table

	cursor int64 // the table has every number up to this, or a floor above it; its lock guards this
}

// Write returns the call that gives each id a new number. Written takes its reply.
func (l *Log) Write(ids []string) *pipe.Call {
	args := append(make([]any, 0, 2+len(ids)), l.Table.Highest(), l.Table.limit)
	for _, id := range ids {
		args = append(args, id)
	}
	return writeScript.Call(l.Key, args...).Urgent()
}

// Written waits for the reply to Write, and returns an item for each id, as [Table.Hear] takes it.
func Written(call *pipe.Call, ids []string) (items []string, _ error) {
	reply, err := call.Reply(1)
	if err != nil {
		return nil, err
	}
	items = make([]string, len(ids))
	for i, id := range ids {
		items[i] = id + strconv.FormatInt(reply.Int(0)+int64(i), 10)
	}
	return items, nil
}

// A Reading is a request for the invalidations that the table may lack.
type Reading struct {
	Call  *pipe.Call
	log   *Log
	after int64
}

// Read returns a Reading.
func (l *Log) Read() Reading {
	l.Table.mu.RLock()
	defer l.Table.mu.RUnlock()
	return Reading{readScript.Call(l.Key, l.Table.highest, l.cursor).Urgent(), l, l.cursor}
}

// Apply waits for the reply and takes it into the table. It returns the number up to which the
// table is now whole, and the last one that the Log had. A long reply comes in pages.
func (r Reading) Apply() (reached, last int64, _ error) {
	reply, err := r.Call.Reply(4)
	if err != nil {
		return 0, 0, err
	}
	anchor := clock.Anchor{Local: clock.Now(), Redis: clock.Stamp(reply.Int(0))} // errs late, as the time of a write should
	timeOf := func(number int64) clock.Instant { return min(anchor.Instant(clock.Stamp(number)), anchor.Local) }
	floor, t := reply.Int(1), r.log.Table

	t.mu.Lock()
	defer t.mu.Unlock()
	if floor > r.log.cursor {
		// This needs no tick. Local copies hear of each invalidation from the journals, or of its loss.
		t.floor = t.floor.latest(mark{number: floor, at: timeOf(floor)})
	}
	reached = max(r.after, floor)
	for item := range strings.FieldsSeq(reply.Text(3)) {
		d, number, _ := parseItem(item)
		t.invalidate(d, number, timeOf(number))
		reached = max(reached, number)
	}
	r.log.cursor, t.highest = max(r.log.cursor, reached), max(t.highest, reply.Int(2))
	return reached, reply.Int(2), nil
}

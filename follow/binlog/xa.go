package binlog

// This file follows XA transactions. Their rows are logged when they are prepared, and become
// visible with a later statement, so they are held until that.

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/levee/levee/internal/catalog"
	"github.com/levee/levee/internal/feed"
)

// Past either of these, a transaction's commit invalidates everything.
const (
	maxPrepared  = 256
	maxHeldBytes = 256 << 10 // for each
)

type xaState struct {
	open     *held  // of the transaction that is being read, if that is one of XA
	id       string // its id, as the log spells it
	prepared map[string]*held
	// mustAsk is set for MariaDB, whose place of visibility moves before an XA COMMIT has taken effect.
	mustAsk bool
}

// A held is the changes of one transaction.
type held struct {
	replay []func(changes)
	bytes  int
}

func (h *held) Row(table int, row feed.Row) {
	size := 0
	for _, value := range row {
		size += len(value)
	}
	h.add(size, func(to changes) { to.Row(table, row) })
}

func (h *held) Unknown(table int, why string) { h.add(0, func(to changes) { to.Unknown(table, why) }) }

func (h *held) add(size int, change func(changes)) {
	const overhead = 256
	if h.bytes = min(h.bytes+size+overhead, maxHeldBytes); h.bytes < maxHeldBytes {
		h.replay = append(h.replay, change)
	}
}

// passTo takes a nil held for a transaction that was prepared before the stream began.
func (h *held) passTo(sink changes) {
	if h == nil || h.bytes == maxHeldBytes {
		sink.Unknown(feed.AllTables, "an XA transaction was too large to hold, or was prepared before this stream began")
		return
	}
	for _, change := range h.replay {
		change(sink)
	}
}

func (x *xaState) begin() { x.open = new(held) }

func (x *xaState) prepare(sink changes, onePhase bool) {
	switch {
	case onePhase:
		x.open.passTo(sink)
	case x.prepared == nil:
		x.prepared = map[string]*held{x.id: x.open}
	case len(x.prepared) < maxPrepared:
		x.prepared[x.id] = x.open
	}
	x.open = nil
}

// xaStatement takes what follows XA, such as commit x'61',x”,1.
func (r *reader) xaStatement(text string) error {
	verb, id, _ := strings.Cut(text, " ")
	x := &r.xa
	switch verb {
	case "start":
		r.begun = true
		x.begin()
	case "end":
		x.id = id
	case "commit":
		h := x.prepared[id]
		if x.mustAsk && (h == nil || h.bytes > 0) {
			if err := r.awaitXACommit(id); err != nil {
				return err
			}
		}
		h.passTo(r.sink)
		fallthrough
	default:
		delete(x.prepared, id)
		r.begun = false
	}
	return nil
}

// awaitXACommit waits until the server no longer lists the transaction as prepared. A later one
// may have the same id, and stay prepared for ever, so the wait has an end.
func (r *reader) awaitXACommit(id string) error {
	ctx, cancel := context.WithTimeout(r.ctx, 5*time.Second)
	defer cancel()
	for began := time.Now(); time.Since(began) < 2*time.Second; time.Sleep(time.Millisecond) {
		var format, globalLen, branchLen int
		var data []byte
		listed := false
		err := catalog.Each(ctx, r.db, "XA RECOVER", nil, func() {
			listed = listed || id == fmt.Sprintf("x'%x',x'%x',%d", data[:globalLen], data[globalLen:], format)
		}, &format, &globalLen, &branchLen, &data)
		if err != nil || !listed {
			return err
		}
	}
	return nil
}

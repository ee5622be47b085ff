package filter

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/pipe"
)

var (
	// AddLua has the functions addToScan and addToFilter, which take [Digests].
	AddLua = commonLua + addLua

	addScript = pipe.NewScript(AddLua + `
local inScan = addToScan(KEYS[2], ARGV[1])
return {(addToFilter(KEYS[1], ARGV[1]) or inScan) and 1 or 0}`)
	addToScanScript   = pipe.NewScript(AddLua + "return {addToScan(KEYS[1], ARGV[1]) and 1 or 0}")
	addToFilterScript = pipe.NewScript(AddLua + "return {addToFilter(KEYS[1], ARGV[1]) and 1 or 0}")
)

// Digests returns written keys as the scripts take them.
func Digests(ids []string) []byte {
	text := make([]byte, 0, len(ids)*digestLen)
	for _, id := range ids {
		text = digestOf(id).appendText(text)
	}
	return text
}

// An Adding is written keys on their way into the fleet's filter, and into one under construction.
type Adding struct {
	store   Store
	digests []byte
	call    *pipe.Call
}

// Add begins to add written keys. If the cache has no filter, that does nothing.
func (s Store) Add(ids []string) Adding {
	digests := Digests(ids)
	return Adding{s, digests, s.Pipe.Do(addScript.CallKeys(s.Names.FilterKeys[:2], digests).Urgent())}
}

// Wait waits until the keys are added or ctx ends, and reports whether the cache has a filter.
func (a Adding) Wait(ctx context.Context) (hasFilter bool, err error) {
	if hasFilter, err = added(ctx, a.call); !redis.IsTryAgainError(err) {
		return hasFilter, err
	}
	// The slot is migrating, so each key needs a call of its own. The scan comes first: if
	// it becomes the filter in between, it takes the keys along.
	p, keys := a.store.Pipe, a.store.Names.FilterKeys
	hasScan, err := added(ctx, p.Do(addToScanScript.Call(keys[1], a.digests).Urgent()))
	if err == nil {
		hasFilter, err = added(ctx, p.Do(addToFilterScript.Call(keys[0], a.digests).Urgent()))
	}
	return hasScan || hasFilter, err
}

func added(ctx context.Context, call *pipe.Call) (bool, error) {
	if !call.Wait(ctx.Done()) {
		return false, ctx.Err()
	}
	reply, err := call.Reply(1)
	return reply.Int(0) == 1, err
}

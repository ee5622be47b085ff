package filter

import (
	"context"
	_ "embed" // for the scripts
	"errors"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

var (
	//go:embed common.lua
	commonLua string
	//go:embed add.lua
	addLua string
	//go:embed read.lua
	readLua string
	//go:embed scan.lua
	scanLua string

	addScript  = pipe.NewScript(commonLua + addLua)
	readScript = pipe.NewScript(commonLua + readLua)
	scanScript = pipe.NewScript(commonLua + scanLua)

	errLost = errors.New("redis no longer has it")
)

const (
	headerLen = 160 // as in common.lua
	chunkLen  = 256 << 10
)

// Add returns the call that adds a written key to the fleet's filter and to one
// under construction, and announces it. If there is neither and none is expected,
// it does nothing.
func Add(names wire.Cache, id string, expected bool) *pipe.Call {
	return addScript.CallKeys(names.FilterKeys, digestOf(id).String(), expected, names.Channel, names.Message(wire.Added, id))
}

// Added reads the reply to Add: whether the cache has a filter.
func Added(c *pipe.Call) bool {
	reply, _ := c.Reply(1)
	return reply.Int(0) == 1
}

// Exists returns the call that counts the cache's filter and its scan.
func Exists(names wire.Cache) *pipe.Call {
	return pipe.Command(names.FilterKeys[0], "exists", names.FilterKeys[0], names.FilterKeys[1])
}

// A Store is a cache's filter in Redis.
type Store struct {
	Pipe  *pipe.Pipe
	Names wire.Cache
}

func (s Store) shard() *pipe.Shard { return s.Pipe.Shard(s.Names.FilterKeys[0]) }

// do runs a script, which answers with an empty list if what it was to work on is gone.
func (s Store) do(script *pipe.Script, args ...any) (pipe.Reply, error) {
	reply, err := s.Pipe.Do(script.CallKeys(s.Names.FilterKeys, args...)).Reply(0)
	if err == nil && len(reply) == 0 {
		err = errLost
	}
	return reply, err
}

// A header describes a stored edition. Its id is empty if it is not to be trusted,
// and all of it if there is none.
type header struct {
	id           string
	size, hashes uint64
	began, ended clock.Instant
}

func (s Store) look(generation int64) (header, error) {
	reply, err := s.do(readScript, "look", generation)
	if errors.Is(err, errLost) {
		return header{}, nil
	}
	anchor := clock.Anchor{Local: clock.Now(), Redis: clock.Stamp(reply.Int(5))}
	return header{
		id: reply.Text(0), size: uint64(reply.Int(1)), hashes: uint64(reply.Int(2)),
		began: anchor.Instant(clock.Stamp(reply.Int(3))), ended: anchor.Instant(clock.Stamp(reply.Int(4))),
	}, err
}

func (s Store) download(ctx context.Context, h header) (*bloom, error) {
	b := newBloom(h.size, h.hashes)
	for offset := 0; offset < b.bytes(); offset += chunkLen {
		reply, err := s.do(readScript, "chunk", h.id, offset, chunkLen)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		b.setChunk(offset, []byte(reply.Text(0)))
	}
	return b, nil
}

// register reports false if a scan is running, or the edition has been replaced already.
func (s Store) register(token string, generation int64, replaces string) (won bool, _ error) {
	_, err := s.do(scanScript, "register", token, generation, replaces, scanLease.Milliseconds())
	if errors.Is(err, errLost) {
		return false, nil
	}
	return err == nil, err
}

func (s Store) extend(token string, d time.Duration) error {
	_, err := s.do(scanScript, "extend", token, d.Milliseconds())
	return err
}

// upload makes b the fleet's filter, once the keys written since the scan was
// registered are in it. No step is long enough to stall Redis.
func (s Store) upload(ctx context.Context, token string, b *bloom) error {
	for offset := 0; offset < b.bytes(); offset += chunkLen {
		_, err := s.do(scanScript, "append", token, offset, b.chunk(offset, chunkLen))
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	for merged := int64(0); merged >= 0; {
		reply, err := s.do(scanScript, "finish", token, b.size(), b.hashes, merged, s.Names.Channel, s.Names.Message(wire.Built, ""))
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		merged = reply.Int(0)
	}
	return nil
}

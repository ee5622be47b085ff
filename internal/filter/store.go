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
	//go:embed revoke.lua
	revokeLua string

	revokeScript = pipe.NewScript(AddLua + revokeLua)
	readScript   = pipe.NewScript(commonLua + readLua)
	scanScript   = pipe.NewScript(commonLua + scanLua)

	errLost = errors.New("redis no longer has it")
)

const (
	headerLen = 160 // as in common.lua
	chunkLen  = 256 << 10
)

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

// read runs the script that reads. It names only the filter, since a script with a key that
// is missing cannot run while its slot migrates.
func (s Store) read(args ...any) (pipe.Reply, error) {
	return s.do(readScript.Call(s.Names.FilterKeys[0], args...))
}

// scanStep runs one step of a scan.
func (s Store) scanStep(args ...any) (pipe.Reply, error) {
	return s.do(scanScript.CallKeys(s.Names.FilterKeys, args...))
}

// do makes a call that answers with an empty list if what it was to work on is gone.
func (s Store) do(call *pipe.Call) (pipe.Reply, error) {
	reply, err := s.Pipe.Do(call).Reply(0)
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
	reply, err := s.read("look", generation)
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
		reply, err := s.read("chunk", h.id, offset, chunkLen)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		b.setChunk(offset, []byte(reply.Text(0)))
	}
	return b, nil
}

// revoke ends all trust in a scan, and in a filter, that began before the given time.
// The scan comes first, as it may become the filter in between.
func (s Store) revoke(before clock.Instant) error {
	for _, key := range [...]string{s.Names.FilterKeys[1], s.Names.FilterKeys[0]} {
		if err := s.Pipe.Do(revokeScript.Call(key, clock.Now().Sub(before).Microseconds())).Err(); err != nil {
			return err
		}
	}
	return nil
}

// register reports false if a scan is running, or the edition has been replaced already.
func (s Store) register(token string, generation int64, replaces string) (won bool, _ error) {
	_, err := s.scanStep("register", token, generation, replaces, scanLease.Milliseconds(), s.Names.Channel, s.Names.Message(wire.Built, ""))
	if errors.Is(err, errLost) {
		return false, nil
	}
	return err == nil, err
}

func (s Store) extend(token string, d time.Duration) error {
	_, err := s.scanStep("extend", token, d.Milliseconds())
	return err
}

// upload makes b the fleet's filter, once the keys written since the scan was
// registered are in it. No step is long enough to stall Redis.
func (s Store) upload(ctx context.Context, token string, b *bloom) error {
	for offset := 0; offset < b.bytes(); offset += chunkLen {
		_, err := s.scanStep("append", token, offset, b.chunk(offset, chunkLen))
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	for merged := int64(0); merged >= 0; {
		reply, err := s.scanStep("finish", token, b.size(), b.hashes, merged, s.Names.Channel, s.Names.Message(wire.Built, ""))
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		merged = reply.Int(0)
	}
	return nil
}

package remote

import (
	"context"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

// Invalidate returns the call that empties a record and announces it. For lag
// from then, loads of the key are told that a replica may lack the write.
func Invalidate(names wire.Cache, id string, lag time.Duration) *pipe.Call {
	return writeScript.Call(names.Record(id), names.Channel, names.Message(wire.Written, id), "", 0, milliseconds(lag))
}

// Set stores e, as an invalidation that takes the lease and then an ordinary fill. One
// plain write that timed out could land late, over a newer value.
//
// It reports whether a later write has come between the two steps. An error means that
// the invalidation is deferred.
func (t *Tier[V]) Set(ctx context.Context, key Key, e *local.Entry[V], data []byte, keep clock.Instant) (overtaken bool, err error) {
	r, names := Record{Key: key}, t.cfg.Names
	err = t.cfg.Topic.Write(ctx, []string{key.ID()}, func(id string) *pipe.Call {
		r.generation = t.cfg.Topic.Generation()
		r.lease = newLease(r.name, r.generation)
		r.call = writeScript.Call(r.name, names.Channel, names.Message(wire.Written, id),
			r.lease.holder, milliseconds(t.cfg.LeaseTTL), milliseconds(t.cfg.ReplicaLag))
		return r.call
	})
	if err != nil || !r.Leased() {
		return false, err
	}

	reply, err := r.call.Reply(1)
	if err == nil {
		r.lease.anchor = clock.Anchor{Local: r.call.Anchor().Local, Redis: clock.Stamp(reply.Int(0))}
		t.Send(t.Fill(&r, e, data, keep))
		if r.Wait(ctx.Done()) {
			err = r.call.Err()
		} else {
			err = ctx.Err()
		}
	}
	if err != nil {
		t.cfg.Topic.Defer(key.ID()) // clears the lease, and the value if it lands late
		return false, err
	}
	return r.Refused(), nil
}

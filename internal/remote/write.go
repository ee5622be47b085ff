package remote

import (
	"context"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

// Remains is what a write leaves in a record.
type Remains struct {
	// Holder takes the lease for LeaseTTL, unless it is empty.
	Holder   string
	LeaseTTL time.Duration
	// Lag is how long loads of the key are told that a replica may lack the write.
	// Processes of format 1 have no other way to know.
	Lag time.Duration
}

// Arguments returns r as the scripts take it.
func (r Remains) Arguments() []any {
	return []any{r.Holder, milliseconds(r.LeaseTTL), milliseconds(r.Lag)}
}

// Empty returns the call that empties a record. It tells nobody.
func Empty(names wire.Cache, id string, leave Remains) *pipe.Call {
	return writeScript.Call(names.Record(id), leave.Arguments()...)
}

// Set stores e, as an invalidation that takes the lease and then an ordinary fill. One
// plain write that timed out could land late, over a newer value.
//
// It reports whether a later write has come between the two steps. An error means that
// the invalidation is deferred.
func (t *Tier[V]) Set(ctx context.Context, key Key, e *local.Entry[V], data []byte, keep clock.Instant) (overtaken bool, err error) {
	select {
	case <-t.Ready(): // the lease needs the generation
	case <-ctx.Done():
	}
	r := Record{Key: key, generation: t.cfg.Topic.Generation()}
	r.lease = newLease(r.name, r.generation)
	holder, _ := r.lease.holder.(string)
	r.lease.anchor, err = t.cfg.Topic.WriteAndLease(ctx, key.ID(), holder, t.cfg.LeaseTTL)
	if err != nil || !t.Exists() {
		return false, err
	}

	t.Send(t.Fill(&r, e, data, keep))
	if r.Wait(ctx.Done()) {
		err = r.call.Err()
	} else {
		err = ctx.Err()
	}
	if err != nil {
		t.cfg.Topic.Defer(key.ID()) // clears the lease, and the value if it lands late
		return false, err
	}
	return r.Refused(), nil
}

package fleet

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

// maxOverride is the longest that an override may last. The roster is kept for as long
// after its last member has gone.
const maxOverride = 24 * time.Hour

// CheckOverride returns an error that says what is wrong with the terms of an override.
func CheckOverride(loads int, lasts time.Duration) error {
	switch {
	case loads < 0 || loads > math.MaxInt32:
		return fmt.Errorf("an override of %d loads: it must be from 1 to %d, or 0 to end one", loads, math.MaxInt32)
	case loads > 0 && (lasts < time.Millisecond || lasts > maxOverride):
		return fmt.Errorf("an override that lasts %v: it must last from 1ms to 24h", lasts)
	}
	return nil
}

// Override sets the limit of an origin's whole fleet for a time. Zero loads ends an override.
func Override(ctx context.Context, p *pipe.Pipe, names wire.Names, origin string, loads int, lasts time.Duration) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	request := struct {
		override
		Cluster bool `json:"cluster,omitempty"`
	}{override{Loads: loads, Lasts: min(max(lasts, 0), maxOverride).Milliseconds()}, p.IsCluster()}
	call := p.DoAlone(overrideScript.CallKeys(names.Ledger(origin), ledgerArgs(names, origin, request)...))
	if !call.Wait(ctx.Done()) {
		return ctx.Err()
	}
	return call.Err()
}

// Override is the function of that name for the member's own fleet. When it returns,
// the member has had its say in the new budget.
func (m *Member) Override(ctx context.Context, loads int, lasts time.Duration) error {
	f := m.fleet
	select {
	case <-f.Link.Tried():
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := Override(ctx, f.Pipe, f.Names, f.Origin, loads, lasts); err != nil {
		return err
	}
	// The override is set, so the wait for the next report may be cut short without an error.
	m.Refresh(ctx)
	return nil
}

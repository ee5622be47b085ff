package operator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/fleet"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

// OverrideBudget sets the budget of the target's origin for a time, and returns the budget
// as it is afterwards. Zero loads ends an override.
func OverrideBudget(ctx context.Context, t Target, loads int, lasts time.Duration) (*Budget, error) {
	if err := fleet.CheckOverride(loads, lasts); err != nil {
		return nil, err
	}
	client, err := t.connect()
	if err != nil {
		return nil, err
	}
	defer client.Close()

	// This comes before the override, which would make a ledger for a mistyped name.
	before, err := t.readBudget(ctx, client)
	if err == nil {
		err = t.refusal(before, loads)
	}
	if err != nil {
		return nil, fmt.Errorf("nothing was changed: %w", err)
	}
	if err := t.sendOverride(ctx, client, loads, lasts); err != nil {
		return nil, fmt.Errorf("the change was not confirmed by Redis; running the command again is safe: %w", err)
	}
	after, err := t.readBudget(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("the change was made, but cannot be shown: %w", err)
	}
	return after, nil
}

// refusal says why the fleet would not follow an override, or is nil.
func (t Target) refusal(b *Budget, loads int) error {
	switch {
	case loads == 0 && b.Override != nil:
		return nil // an override outlives its fleet, and would meet the next one
	case b.steerable+b.released == 0:
		return t.noFleet(b)
	case b.steerable == 0:
		return errors.New("every process runs an older levee, whose budget cannot be overridden")
	case b.released > 0 && loads > b.releasedLimit:
		return fmt.Errorf("the budget cannot be raised above %d while an older levee runs in %d of %d processes",
			b.releasedLimit, b.released, b.released+b.steerable)
	}
	return nil
}

// sendOverride uses a pipe without a link, which would write heartbeats and need every shard.
func (t Target) sendOverride(ctx context.Context, client redis.UniversalClient, loads int, lasts time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, t.Patience)
	defer cancel()
	p, err := pipe.New(client, t.Patience)
	if err != nil {
		return err
	}
	defer p.Close()
	names := wire.NewNames(t.Prefix, p.DB())
	for {
		if shard := p.Shard(names.Ledger(t.Origin)[0]); shard != nil {
			shard.Restore()
			return fleet.Override(ctx, p, names, t.Origin, loads, lasts)
		}
		select {
		case <-p.Changes(): // a Cluster's map has been read
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

package operator

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/fleet"
	"github.com/levee/levee/internal/wire"
)

// A Budget is one origin's budget and the processes that share it. Its JSON is a public format.
type Budget struct {
	Origin string `json:"origin"`
	// InForce and Configured are 0 if no process is running.
	InForce    int       `json:"budget"`
	Configured int       `json:"configured"`
	Override   *override `json:"override"`
	Processes  []process `json:"processes"`
	Unreadable []string  `json:"unreadable"`

	// These leave out scans and processes that are leaving.
	steerable, released int // how many processes follow an override, and how many do not
	releasedLimit       int // the lowest FleetMaxLoads of the latter
	highestLimit        int
	usable              int64 // the sum of the processes' MaxLoads
}

type override struct {
	Loads int       `json:"loads"`
	Left  span      `json:"left_seconds"`
	Ends  time.Time `json:"ends"`
}

type process struct {
	ID         string `json:"id"`
	Scan       bool   `json:"scan"`
	Leaving    bool   `json:"leaving"`
	Format     int    `json:"ledger_format"`
	Configured int    `json:"configured"`
	Permits    int    `json:"permits"`
	Silent     span   `json:"silent_seconds"`
	*detail
}

// A detail is what a process of format 1 does not report.
type detail struct {
	Demand int     `json:"demand"`
	InUse  int     `json:"in_use"`
	Seat   float64 `json:"seat"`
}

// ReadBudget reads the ledger of the target's origin. It sends only HSCAN and TIME.
func ReadBudget(ctx context.Context, t Target) (*Budget, error) {
	client, err := t.connect()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	b, err := t.readBudget(ctx, client)
	if err == nil && len(b.Processes) == 0 {
		return nil, t.noFleet(b)
	}
	return b, err
}

func (t Target) readBudget(ctx context.Context, client redis.UniversalClient) (*Budget, error) {
	ctx, cancel := context.WithTimeout(ctx, t.Patience)
	defer cancel()
	s, err := fleet.Inspect(ctx, client, wire.Names{Prefix: t.Prefix}, t.Origin)
	if err != nil {
		return nil, fmt.Errorf("reading from Redis: %w", err)
	}
	b := &Budget{Origin: t.Origin, Processes: []process{}, Unreadable: append([]string{}, s.Unreadable...)}
	for _, m := range s.Members {
		b.add(m)
	}
	b.InForce = b.Configured
	if s.Override > 0 {
		b.Override = &override{Loads: s.Override, Left: span(s.OverrideLeft), Ends: s.Now.Add(s.OverrideLeft).UTC().Round(time.Second)}
		if b.steerable > 0 { // they are what passes it on to the others
			b.InForce = lowest(b.releasedLimit, s.Override)
		}
	}
	return b, nil
}

func (b *Budget) add(m fleet.MemberState) {
	p := process{ID: m.ID, Scan: m.Scan, Leaving: m.Max == 0, Format: 1, Configured: m.Limit, Permits: m.Permits, Silent: span(m.Silent)}
	if !m.Released {
		p.Format, p.detail = 2, &detail{Demand: m.Demand, InUse: m.InUse, Seat: m.Seat}
	}
	b.Processes = append(b.Processes, p)
	if p.Scan || p.Leaving {
		return
	}
	b.Configured, b.highestLimit = lowest(b.Configured, m.Limit), max(b.highestLimit, m.Limit)
	b.usable += int64(m.Max)
	if m.Released {
		b.released, b.releasedLimit = b.released+1, lowest(b.releasedLimit, m.Limit)
	} else {
		b.steerable++
	}
}

// lowest takes a soFar of zero for no limit yet.
func lowest(soFar, limit int) int { return min(cmp.Or(soFar, limit), limit) }

func (t Target) noFleet(b *Budget) error {
	if o := b.Override; o != nil {
		return fmt.Errorf("no process of the origin %q is running; one that starts within %v gets an override of %d, unless you --reset it",
			t.Origin, o.Left, o.Loads)
	}
	return fmt.Errorf("no running process has an origin named %q with a fleet's budget in this Redis under the prefix %q; "+
		"check the name, --prefix and the database in the URL", t.Origin, t.Prefix)
}

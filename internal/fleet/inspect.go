package fleet

// This file reads a ledger for a person. It runs no script, so it changes nothing and
// works with an account that may only read.

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/wire"
)

const (
	rosterFormat = 2
	scanBatch    = 200 // fields in one reply
)

// A Snapshot is what a ledger holds. A large one is read in pieces while its members go
// on reporting, so their permits need not add up to the budget.
type Snapshot struct {
	// Members are those that are not presumed dead, in the order of their IDs.
	Members []MemberState
	// Override is the one in force, or zero.
	Override     int
	OverrideLeft time.Duration
	// Now is the time on the ledger's server.
	Now time.Time
	// Unreadable names the fields that are not as a ledger writes them.
	Unreadable []string
}

// A MemberState is a member as it last reported.
type MemberState struct {
	ID   string
	Scan bool
	// Released is whether it knows only format 1, which has no Demand, InUse or Seat.
	Released bool
	Limit    int // its FleetMaxLoads
	Max      int // the most permits that it can use; 0 if it is leaving

	Permits, Demand int
	InUse           int     // its running loads, or its pools' connections if they are more
	Seat            float64 // whole permits, or a part of one
	Silent          time.Duration
}

// Inspect reads an origin's ledger in both formats. One that does not exist is empty.
func Inspect(ctx context.Context, client redis.UniversalClient, names wire.Names, origin string) (*Snapshot, error) {
	keys := names.Ledger(origin)
	released, err := scanHash(ctx, client, keys[0])
	if err != nil {
		return nil, err
	}
	roster, err := scanHash(ctx, client, keys[1])
	if err != nil {
		return nil, err
	}
	// The time is read last, so that no entry is newer, and from the server that wrote them.
	if cluster, ok := client.(*redis.ClusterClient); ok {
		if client, err = cluster.MasterForKey(ctx, keys[1]); err != nil {
			return nil, err
		}
	}
	s := new(Snapshot)
	if s.Now, err = client.Time(ctx).Result(); err != nil {
		return nil, err
	}

	if err := s.readHead(roster[".head"]); err != nil {
		return nil, err
	}
	s.readMembers(roster, s.parseEntry)
	s.readMembers(released, s.parseReleased)
	slices.SortFunc(s.Members, func(a, b MemberState) int { return cmp.Compare(a.ID, b.ID) })
	slices.Sort(s.Unreadable)
	return s, nil
}

// scanHash is HGETALL in pieces, so that a large fleet does not stall Redis.
func scanHash(ctx context.Context, client redis.UniversalClient, key string) (map[string]string, error) {
	fields := map[string]string{}
	for cursor := uint64(0); ; {
		pairs, next, err := client.HScan(ctx, key, cursor, "", scanBatch).Result()
		if err != nil {
			return nil, err
		}
		for i := 0; i+1 < len(pairs); i += 2 {
			fields[pairs[i]] = pairs[i+1]
		}
		if cursor = next; cursor == 0 {
			return fields, nil
		}
	}
}

// since is the time that has passed since a time of the ledger's, in milliseconds.
func (s *Snapshot) since(stamp int64) time.Duration {
	return time.UnixMilli(s.Now.UnixMilli()).Sub(time.UnixMilli(stamp))
}

func (s *Snapshot) readHead(text string) error {
	var head struct {
		Format   int
		Override struct {
			Loads int
			Ends  int64
		}
	}
	switch err := json.Unmarshal([]byte(text), &head); {
	case text == "":
	case head.Format > rosterFormat:
		return fmt.Errorf("the ledger has format %d, which needs a newer levee", head.Format)
	case err != nil:
		s.Unreadable = append(s.Unreadable, ".head")
	case head.Override.Loads > 0 && s.since(head.Override.Ends) < 0:
		s.Override, s.OverrideLeft = head.Override.Loads, -s.since(head.Override.Ends)
	}
	return nil
}

func (s *Snapshot) readMembers(fields map[string]string, parse func(id, text string) (MemberState, bool)) {
	for id, text := range fields {
		// These begin the ledger's own fields, and the roster's entries in format 1.
		if strings.HasPrefix(id, ".") || strings.HasPrefix(id, "roster") {
			continue
		}
		// Only a report removes the dead, so those of a fleet that has crashed stay.
		if m, ok := parse(id, text); !ok {
			s.Unreadable = append(s.Unreadable, id)
		} else if m.Silent <= deadAfter {
			m.ID, m.Silent = id, max(m.Silent, 0)
			s.Members = append(s.Members, m)
		}
	}
}

// parseEntry reads what storeEntry in ledger/entry.lua writes.
func (s *Snapshot) parseEntry(_, text string) (MemberState, bool) {
	var e struct {
		Seen                             int64
		Limit                            int `json:",string"`
		Max, Want, Running, Grant, Whole int
		Parts                            [2]part
		Scan                             bool
	}
	if json.Unmarshal([]byte(text), &e) != nil || e.Seen <= 0 || e.Limit <= 0 {
		return MemberState{}, false
	}
	m := MemberState{
		Scan: e.Scan, Limit: e.Limit, Max: e.Max,
		Permits: e.Grant, Demand: e.Want, InUse: e.Running, Seat: float64(e.Whole), Silent: s.since(e.Seen),
	}
	if p := e.Parts[0]; p > 0 {
		m.Seat = 1 / float64(uint64(1)<<p.depth())
	}
	if m.Silent >= term {
		m.Permits = min(e.Grant, e.Whole) // its loan has run out
	}
	return m, true
}

// parseReleased reads what readReleased in ledger/released.lua does.
func (s *Snapshot) parseReleased(id, text string) (MemberState, bool) {
	m := MemberState{Released: true, Scan: strings.HasPrefix(id, "+")}
	var seq, seen int64
	_, err := fmt.Sscanf(text, "1 %d %d %d %d %d", &seq, &seen, &m.Limit, &m.Max, &m.Permits)
	m.Silent = s.since(seen)
	return m, err == nil && m.Limit > 0
}

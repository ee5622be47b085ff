package fleet

import (
	_ "embed" // for the scripts
	"encoding/json"
	"fmt"

	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

var (
	//go:embed ledger/roster.lua
	rosterLua string
	//go:embed ledger/parts.lua
	partsLua string
	//go:embed ledger/entry.lua
	entryLua string
	//go:embed ledger/released.lua
	releasedLua string
	//go:embed ledger/seat.lua
	seatLua string
	//go:embed ledger/grant.lua
	grantLua string
	//go:embed ledger/report.lua
	reportLua string
	//go:embed ledger/override.lua
	overrideLua string

	reportSource   = rosterLua + partsLua + entryLua + releasedLua + seatLua + grantLua + reportLua
	overrideSource = rosterLua + overrideLua

	reportScript   = pipe.NewScript(reportSource)
	overrideScript = pipe.NewScript(overrideSource)
)

// A seat is what a member may run without Redis. At most one of its fields is set.
type seat struct {
	Whole int  `json:"whole"`
	Part  part `json:"part"`
}

// A report is what a member tells the ledger. Times are in milliseconds.
type report struct {
	ID    string `json:"id"`
	Seq   uint64 `json:"seq"`
	Acked uint64 `json:"acked"` // the Seq of the last report that was answered
	Epoch string `json:"epoch"` // of the roster that answered it

	Limit   int  `json:"limit"` // its FleetMaxLoads
	Max     int  `json:"max"`   // the most permits that it can use; 0 once it is leaving
	Strict  bool `json:"strict,omitempty"`
	Scan    bool `json:"scan,omitempty"`
	Cluster bool `json:"cluster,omitempty"`

	Want      int       `json:"want"`    // the permits that it could use now
	Permits   int       `json:"permits"` // that its queue may give out now
	Running   int       `json:"running"`
	Seat      seat      `json:"seat"`
	Fallback  int64     `json:"fallback"` // it stays off the lent part of its seat until this time on the server's clock
	RoundTrip int64     `json:"roundTrip"`
	Far       bool      `json:"far,omitempty"` // from Redis, so that it keeps to its seat
	Override  *override `json:"override,omitempty"`
}

// An answer is the ledger's reply to a report. Times are in milliseconds.
type answer struct {
	Now   int64  `json:"now"`
	Epoch string `json:"epoch"` // changes whenever the roster starts anew

	Seat    seat `json:"seat"`
	StandIn part `json:"standIn"` // the shifts to use without Redis, while it has no seat
	Grant   int  `json:"grant"`   // the most permits that its queue may have out
	Covered int  `json:"covered"` // the most loads that may go on running for a term
	Held    int  `json:"held"`    // what the ledger counts it as running

	Stay       bool  `json:"stay"`      // it is to go or stay on the rota, as too few loans can be made
	Contended  bool  `json:"contended"` // others wait for permits
	NextReport int64 `json:"nextReport"`

	Processes int       `json:"processes"`
	Limit     int       `json:"limit"` // the budget in force
	Override  *override `json:"override"`
}

// An override replaces the fleet's limit for a time. Zero loads is one that was ended.
type override struct {
	Loads int   `json:"loads"`
	Lasts int64 `json:"lasts"`
	Stamp int64 `json:"stamp"` // the later override has the higher one
}

// ledgerArgs are the arguments that both scripts take.
func ledgerArgs[T any](names wire.Names, origin string, request T) []any {
	text, _ := json.Marshal(request) // it holds only numbers and strings
	news := wire.Message{Kind: wire.Members, Sender: names.Process, Name: wire.Escape(origin)}
	return []any{text, names.Channel, names.EchoPrefix(), news.String()}
}

func parseAnswer(text string) (a answer, err error) {
	if err := json.Unmarshal([]byte(text), &a); err != nil {
		return a, fmt.Errorf("the ledger's answer: %w", err)
	}
	return a, nil
}

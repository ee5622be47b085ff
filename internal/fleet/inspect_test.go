package fleet

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/levee/levee/internal/testserver"
	"github.com/levee/levee/internal/wire"
)

func TestInspectReadsBothFormatsAndLeavesOutTheDead(t *testing.T) {
	client, names := testserver.Redis(t).Client(), wire.Names{Prefix: "levee"}
	keys, now := names.Ledger("db"), time.Now().UnixMilli()
	entry := func(seen int64, rest string) string {
		return fmt.Sprintf(`{"seen":%d,"limit":"8","max":9,"want":5,"running":2,"grant":3,%s}`, seen, rest)
	}
	// An entry from the future is never late, however slowly the test runs.
	fresh, late, dead := now+time.Hour.Milliseconds(), now-term.Milliseconds(), now-deadAfter.Milliseconds()-1
	roster := []string{
		".head", fmt.Sprintf(`{"format":2,"limits":{},"override":{"loads":6,"ends":%d}}`, fresh), ".seats:2", "1",
		"a.1", entry(fresh, `"whole":0,"parts":[5,0],"scan":true`), "b.1", entry(late, `"whole":1,"parts":[0,0]`),
		"dead.1", entry(dead, `"whole":1`), "junk", "[]",
	}
	const crowd = 3 * scanBatch
	for i := range crowd {
		roster = append(roster, fmt.Sprint("z.", i), entry(fresh, `"whole":1`))
	}
	client.HSet(t.Context(), keys[1], roster)
	client.HSet(t.Context(), keys[0], ".calm", "0", "roster1", fmt.Sprintf("1 1 %d 8 8 4", fresh), "+old", fmt.Sprintf("1 7 %d 4 1 1", fresh), "torn", "1 7")

	s, err := Inspect(t.Context(), client, names, "db")
	if err != nil {
		t.Fatal(err)
	}
	if len(s.Members) != 3+crowd || s.Override != 6 || s.OverrideLeft > time.Hour || !slices.Equal(s.Unreadable, []string{"junk", "torn"}) {
		t.Fatalf("%d members, an override of %d for %v, and %q unreadable", len(s.Members), s.Override, s.OverrideLeft, s.Unreadable)
	}
	want := []MemberState{
		{ID: "+old", Scan: true, Released: true, Limit: 4, Max: 1, Permits: 1},
		{ID: "a.1", Scan: true, Limit: 8, Max: 9, Permits: 3, Demand: 5, InUse: 2, Seat: 0.25},
		{ID: "b.1", Limit: 8, Max: 9, Permits: 1, Demand: 5, InUse: 2, Seat: 1, Silent: s.since(late)},
	}
	if got := s.Members[:3]; !slices.Equal(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}

	client.HSet(t.Context(), keys[1], ".head", fmt.Sprintf(`{"format":2,"override":{"loads":6,"ends":%d}}`, late))
	if s, err := Inspect(t.Context(), client, names, "db"); err != nil || s.Override != 0 {
		t.Errorf("an override that has ended is shown, or: %v", err)
	}
	client.HSet(t.Context(), keys[1], ".head", `{"format":3}`)
	if _, err := Inspect(t.Context(), client, names, "db"); err == nil || !strings.Contains(err.Error(), "newer levee") {
		t.Errorf("a later format: %v", err)
	}
}

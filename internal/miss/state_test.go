package miss

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The steps are tested through package levee, on real servers.

func TestScriptedPaths(t *testing.T) {
	for name, path := range map[string]struct {
		from   state
		events []event
		want   string
	}{
		"a hit": {reading, []event{answered}, "Done"},
		"a lone miss": {
			reading, []event{missing, turnCame, leaseWon, permitGranted, loadEnded, leaseEnded},
			"Queued Leasing AwaitingPermit Loading Filling Done",
		},
		"a miss of a cold cache": {
			leasingFirst, []event{leaseWon, permitGranted, loadEnded, leaseEnded}, "AwaitingPermit Loading Filling Done",
		},
		"another process loads": {reading, []event{leaseHeld, recheckDue, answered}, "AwaitingPeer Rechecking Done"},
		"another process dies":  {awaitingPeer, []event{recheckDue, missing}, "Rechecking Queued"},
		"a third load of a key": {leasing, []event{slotsTaken, recheckDue, missing}, "AwaitingSlot Rechecking Queued"},
		"the permit is lost":    {loading, []event{permitWithdrawn, turnCame}, "Queued Leasing"},
		"the origin stalls": {
			awaitingPermit, []event{noPermitInTime, waitedTooLong, failed}, "Queued Rechecking Done",
		},
	} {
		var got []string
		s := path.from
		for _, e := range path.events {
			s = s.after(e)
			got = append(got, s.String())
		}
		if strings.Join(got, " ") != path.want {
			t.Errorf("%s: got %v, want %s", name, got, path.want)
		}
	}
}

// reachable returns the states that can follow from, on paths that avoid one state.
func reachable(from, avoiding state) []state {
	seen := []state{from}
	for i := 0; i < len(seen); i++ {
		for _, next := range transitions[seen[i]] {
			if next != avoiding && !slices.Contains(seen, next) {
				seen = append(seen, next)
			}
		}
	}
	return seen
}

func TestEveryStateIsReachedAndLeadsToTheEnd(t *testing.T) {
	const none = stateCount
	for s := range stateCount {
		if !slices.Contains(reachable(leasingFirst, none), s) || !slices.Contains(reachable(s, none), done) {
			t.Errorf("%v is cut off", s)
		}
	}
}

func TestNoPathLoadsWithoutAPermitOrEndsALoadWithItsLease(t *testing.T) {
	if slices.Contains(reachable(leasingFirst, awaitingPermit), loading) {
		t.Error("a load can start without waiting for a permit")
	}
	for e, next := range transitions[loading] {
		if next != filling && e != permitWithdrawn {
			t.Errorf("after %q a load ends without giving back its lease", e)
		}
	}
	if after := reachable(filling, stateCount); len(after) != 2 {
		t.Errorf("an attempt could load again after its load has ended: that leads to %v", after)
	}
}

func TestEventThatAStateCannotHaveIsABug(t *testing.T) {
	defer func() {
		if text := fmt.Sprint(recover()); !strings.Contains(text, `Queued cannot take the event "lease won"`) {
			t.Errorf("got %s", text)
		}
	}()
	queued.after(leaseWon)
}

func TestDiagramInTheDocsIsTheTable(t *testing.T) {
	doc, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	var drawn, want []string
	for _, arrow := range regexp.MustCompile(`(?m)^  (\w+) --> (\w+): (.+)$`).FindAllStringSubmatch(string(doc), -1) {
		for e := range strings.SplitSeq(arrow[3], ", ") {
			drawn = append(drawn, fmt.Sprintf("%s --> %s: %s", arrow[1], arrow[2], e))
		}
	}
	for from, row := range transitions {
		for e, to := range row {
			want = append(want, fmt.Sprintf("%v --> %v: %s", state(from), to, e))
		}
	}
	slices.Sort(drawn)
	slices.Sort(want)
	if !slices.Equal(drawn, want) {
		t.Errorf("the diagram has\n%s\nand the table\n%s", strings.Join(drawn, "\n"), strings.Join(want, "\n"))
	}
}

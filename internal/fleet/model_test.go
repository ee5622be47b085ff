package fleet

// This file has Spin check testdata/ledger.pml, a model of the ledger's core.
// The budget must hold in it, and must be passed when any one of its rules is taken out.

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// modelSizes are the variants of the model that are searched in full. Each adds one thing to
// two members with one permit, because any two additions together are too slow for a test.
var modelSizes = []string{"BUDGET=2", "TERM=2", "HALVES", "DEATH", "LATE"}

// modelRules are the flags that each remove one rule, with a size at which that shows.
var modelRules = []struct{ without, size, rule string }{
	{"NO_GRANT_HANDOVER", "BUDGET=1", "a member counts for its old grant until it reports having given it up"},
	{"NO_RUNNING_COUNTS", "BUDGET=1", "running loads count, also beyond the permits"},
	{"NO_SEAT_HANDOVER", "BUDGET=1", "a member counts for its old seat until it reports having given it up"},
	{"NO_KEPT_SEAT", "BUDGET=1", "a member holds on to a seat while loads that began on it run"},
	{"NO_AWAY", "BUDGET=1", "a member whose promise has run out counts for its whole seat"},
	{"NO_TERM_OF_NOTICE", "TERM=2", "so does one whose promise has less than a term left"},
	{"NO_PROMISE_BY_ANSWER", "BUDGET=1", "only an answer extends the promise"},
	{"NO_TERM", "BUDGET=1", "a loan ends after a term"},
	{"NO_TERM_FROM_SENDING", "BUDGET=1", "the term counts from when the report was sent"},
	{"NO_CANCEL", "BUDGET=1", "loads are cancelled when their cover ends"},
	{"NO_UNCOVERING", "TERM=2", "loads in the way of a returning owner lose their cover"},
	{"NO_DOUBT_OF_HELD", "TERM=2", "they lose it even if that owner is counted as holding its seat"},
	{"NO_WAIT_FOR_NEW_SEAT", "BUDGET=1", "a member waits before it falls back on a seat that is new to it"},
	{"NO_ROOM_FOR_NEW_SEAT", "BUDGET=1", "a loan becomes a grant on a new seat only if there is room"},
	{"NO_SEQUENCE", "LATE", "a report that was overtaken is refused"},
	{"NO_STRICT_STOP", "DEATH", "a strict member stops before it is presumed dead"},
	{"NO_FORFEIT", "DEATH", "a member that has stopped forgets its seat"},
	{"NO_LATE_ANSWER_DROPPED", "DEATH", "it ignores the answer to a report that claimed that seat"},
	{"NO_SHIFTS", "HALVES", "a part of a permit is used only in its shifts"},
	{"NO_AWAY_HALVES", "HALVES", "the parts of members that are away count as in use"},
}

func TestModelStaysWithinTheBudget(t *testing.T) {
	for _, size := range modelSizes {
		t.Run(size, func(t *testing.T) {
			t.Parallel()
			out := searchModel(t, "-O1", size)
			// The verifier says "errors: 0" also of a search that it has cut short.
			cutShort := regexp.MustCompile(`(?i)search not completed|depth too small|out of memory`)
			states := regexp.MustCompile(`\d+ states, stored`).FindString(out)
			if !strings.Contains(out, "errors: 0\n") || cutShort.MatchString(out) || states == "" {
				t.Fatalf("want a complete search with no error, got:\n%s", out)
			}
			t.Log(states)
		})
	}
}

func TestModelPassesTheBudgetWithoutAnyOneRule(t *testing.T) {
	for _, r := range modelRules {
		t.Run(r.without, func(t *testing.T) {
			t.Parallel()
			// These searches end early, so compiling is most of their time.
			if out := searchModel(t, "-O0", r.size, r.without); !strings.Contains(out, "assertion violated (total<=") {
				t.Errorf("the budget holds without the rule that %s:\n%s", r.rule, out)
			}
		})
	}
}

// searchModel builds the model's verifier with the given macros, and returns its output.
func searchModel(t *testing.T, optimize string, macros ...string) string {
	t.Helper()
	if testing.Short() {
		t.Skip("needs Spin and a C compiler")
	}
	spin, cc := installedTool(t, "spin"), installedTool(t, "gcc", "clang")
	model, err := os.ReadFile("testdata/ledger.pml")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "ledger.pml"), model, 0o600); err != nil {
		t.Fatal(err)
	}
	run := func(program string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %v\n%s", cmd, err, out)
		}
		return string(out)
	}

	args := []string{"-P" + cc + " -E -x c"}
	for _, macro := range macros {
		args = append(args, "-D"+macro)
	}
	run(spin, append(args, "-a", "ledger.pml")...)
	// Every step touches shared state, so partial order reduction would only cost time.
	run(cc, optimize, "-w", "-DSAFETY", "-DNOREDUCE", "-DNOFAIR", "-DNOCOMP", "-DNOBOUNDCHECK", "-o", "pan", "pan.c")
	return run(filepath.Join(dir, "pan"), "-m2000000", "-w22", "-n")
}

// installedTool returns the first of the named programs that is on PATH.
func installedTool(t *testing.T, names ...string) string {
	t.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err == nil {
			return name
		}
	}
	t.Fatalf("%s is not installed: run scripts/test, which installs it, or go test -short", strings.Join(names, " or "))
	return ""
}

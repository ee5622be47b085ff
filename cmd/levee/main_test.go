package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/levee/levee/internal/drill/orders"
	"github.com/levee/levee/internal/testserver"
)

const beLevee = "LEVEE_TEST_MAIN"

// TestMain lets the test binary be the command, and so its workers too.
func TestMain(m *testing.M) {
	if os.Getenv(beLevee) != "" {
		main()
	}
	goleak.VerifyTestMain(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// command checks, when the test ends, that levee has left no file behind.
func command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	tmp := t.TempDir()
	t.Cleanup(func() {
		if left, err := os.ReadDir(tmp); len(left) > 0 || err != nil {
			t.Errorf("temporary files left: %v, %v", left, err)
		}
	})
	self, err := os.Executable()
	must(t, err)
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env = append(os.Environ(), beLevee+"=1", "TMPDIR="+tmp, "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	return cmd
}

func finish(t *testing.T, cmd *exec.Cmd) (stdout, stderr string, exitCode int) {
	t.Helper()
	var out, errOut strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &errOut
	must(t, cmd.Start())
	_ = cmd.Wait() // the exit code says it
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

func TestEmbeddedDrillNeedsNothingInstalledAndPrintsOnlyJSON(t *testing.T) {
	file := filepath.Join(t.TempDir(), "report.html")
	cmd := command(t, "drill", "stampede", "--strategy", "lease,zookeeper", "--rows", "100", "--callers", "50", "--procs", "2", "--json", "--html", file)
	cmd.Env = append(cmd.Env, "PATH=")
	stdout, stderr, code := finish(t, cmd)
	if code != 0 || !strings.Contains(stderr, "embedded") || !strings.Contains(stderr, "zookeeper is left out") {
		t.Errorf("exit code %d, notes:\n%s", code, stderr)
	}
	var rows []map[string]any
	must(t, json.Unmarshal([]byte(stdout), &rows))
	if len(rows) != 1 {
		t.Fatalf("rows: %s", stdout)
	}
	for field, want := range map[string]any{
		"scenario": "stampede", "strategy": "lease", "requests": 50.0, "errors": 0.0,
		"stale_reads": 0.0, "origin_loads": 1.0, "peak_loads": 1.0,
	} {
		if got := rows[0][field]; got != want {
			t.Errorf("%s = %v, want %v", field, got, want)
		}
	}
	if p50, p99 := rows[0]["p50_ms"].(float64), rows[0]["p99_ms"].(float64); p50 <= 0 || p99 < p50 {
		t.Errorf("p50 = %v, p99 = %v", p50, p99)
	}
	page, err := os.ReadFile(file)
	must(t, err)
	for _, want := range []string{"<dd>embedded (miniredis)", "zookeeper is left out", "made 1 load", `<path class="loads"`, "TTL ends"} {
		if !strings.Contains(string(page), want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}

func TestSlowOutageShowsInEachReport(t *testing.T) {
	const story = "Redis is slow, with a round trip of %s, from 1s to 6s"
	small := []string{"--strategy", "none", "--rows", "100", "--rate", "20", "--procs", "1"}
	t.Run("text", func(t *testing.T) {
		t.Parallel()
		stdout, stderr, code := finish(t, command(t, append([]string{"drill", "--slow", "outage"}, small...)...))
		if code != 0 || !strings.Contains(stdout, fmt.Sprintf(story, "135ms")) {
			t.Errorf("exit code %d:\n%s%s", code, stdout, stderr)
		}
	})
	t.Run("JSON and HTML", func(t *testing.T) {
		t.Parallel()
		file := filepath.Join(t.TempDir(), "report.html")
		stdout, _, _ := finish(t, command(t, append([]string{"drill", "outage", "--slow=50ms", "--json", "--html", file}, small...)...))
		var rows []map[string]any
		must(t, json.Unmarshal([]byte(stdout), &rows))
		if len(rows) != 1 || rows[0]["fault"] != "slow" || rows[0]["round_trip_ms"] != 50.0 || rows[0]["requests"] != 180.0 {
			t.Errorf("rows: %s", stdout)
		}
		page, err := os.ReadFile(file)
		must(t, err)
		for _, want := range []string{fmt.Sprintf(story, "50ms"), ">Redis slow<"} {
			if !strings.Contains(string(page), want) {
				t.Errorf("the page lacks %q", want)
			}
		}
	})
}

func expectRefusal(t *testing.T, want string, args ...string) {
	t.Helper()
	stdout, stderr, code := finish(t, command(t, args...))
	if code != 1 || stdout != "" || !strings.Contains(stderr, want) || strings.Contains(stderr, "hunter2") {
		t.Errorf("levee %s: want an error with %q and no password, got exit code %d and:\n%s%s",
			strings.Join(args, " "), want, code, stdout, stderr)
	}
}

func TestBadInputIsExplainedWithoutThePassword(t *testing.T) {
	for args, want := range map[string]string{
		"flood":                                  "choose from stampede",
		"--absent 0":                             "--absent is 0",
		"race --strategy lease":                  "choose from none, levee",
		"--rows=-010":                            "--rows is -10",
		"--procs 0":                              "--procs is 0",
		"--rows=-1 --json":                       "--rows is -1",
		"--callers many":                         "--callers",
		"--html missing/report.html":             "--html: cannot write missing/report.html",
		"--html --json":                          "--html needs the name of a file",
		"--html race":                            "--html needs the name of a file",
		"--html=":                                "--html needs the name of a file",
		"outage --slow --freeze":                 "--slow and --freeze",
		"outage --slow 200ms":                    "write --slow=200ms",
		"outage --slow=0":                        "--slow is 0s, and must be from 1ms to 5s",
		"outage --slow=135":                      "missing unit",
		"race --slow":                            "only to the scenario outage",
		"--nope":                                 "see levee drill --help",
		"redis://:hunter2@127.0.0.1:1":           "after --redis or --db",
		"--redis 127.0.0.1:1":                    "--redis: the URL must start with redis://",
		"--redis redis://:hunter2%@127.0.0.1:1":  "percent-encode",
		"--redis redis://:1/hunter2@127.0.0.1:1": "percent-encode",
		"--redis redis://:hunter2@127.0.0.1:1/x": "database number",
		"--db oracle://u:hunter2@127.0.0.1:1/d":  "--db: the URL must start with mysql://",
		"--db mysql://u:hunter2@127.0.0.1:1":     "names no database",
		"--db u:hunter2@tcp(127.0.0.1:1)/d":      "--db: not a URL like",
		"--db postgres://127.0.0.1:1?password=hunter2&port=no": "parameters",
	} {
		expectRefusal(t, want, append([]string{"drill"}, strings.Fields(args)...)...)
	}
	expectRefusal(t, `unknown command "redis://...@127.0.0.1:1"`, "redis://:hunter2@127.0.0.1:1")
	expectRefusal(t, "no such file", "serve", "--config", "mysql://u:hunter2@127.0.0.1:1/d")
}

func TestReplayPrintsEachTier(t *testing.T) {
	file := filepath.Join(t.TempDir(), "trace.txt")
	must(t, os.WriteFile(file, []byte("a\na\na\nb\n"), 0o600))
	const want = `
replay: 4 reads made 2 loads.

  tier   reads  hits  hit ratio
  local      4     1     25.00%
  redis      3     1     33.33%
  both       4     2     50.00%
`
	if stdout, stderr, code := finish(t, command(t, "drill", "replay", file, "--procs", "2")); code != 0 || !strings.HasSuffix(stdout, want) {
		t.Errorf("exit code %d:\n%s%s", code, stdout, stderr)
	}

	stdout, _, _ := finish(t, command(t, "drill", "--json", "--procs", "2", "replay", file))
	var rows []map[string]any
	must(t, json.Unmarshal([]byte(stdout), &rows))
	if len(rows) != 1 || !maps.Equal(rows[0], map[string]any{
		"scenario": "replay", "requests": 4.0, "local_hits": 1.0, "redis_hits": 1.0, "origin_loads": 2.0,
		"local_hit_ratio": 0.25, "redis_hit_ratio": 1.0 / 3, "hit_ratio": 0.5,
	}) {
		t.Errorf("rows: %s", stdout)
	}
}

func TestReplayRefusesBadInputBeforeItStarts(t *testing.T) {
	dir := t.TempDir()
	long, missing := filepath.Join(dir, "long.txt"), filepath.Join(dir, "missing.txt")
	must(t, os.WriteFile(long, []byte("a\n"+strings.Repeat("k", 2000)), 0o600))
	expectRefusal(t, long+", line 2", "drill", "replay", long)
	expectRefusal(t, missing, "drill", "replay", missing)
	expectRefusal(t, dir, "drill", "replay", dir)
	expectRefusal(t, "--html is for scenarios", "drill", "replay", long, "--html", missing)
	expectRefusal(t, "takes one file", "drill", "replay")
	expectRefusal(t, "--ttl is 0s", "drill", "replay", long, "--ttl", "0")
	expectRefusal(t, "--local-size is 0", "drill", "replay", long, "--local-size", "0")
	expectRefusal(t, "--procs is 0", "drill", "replay", long, "--procs", "0")
}

func TestWrongPasswordIsReportedInTheServersWords(t *testing.T) {
	expectRefusal(t, "--redis: WRONGPASS", "drill", "--redis", "redis://:hunter2@"+testserver.Redis(t, "--requirepass", "other").Addr())
	expectRefusal(t, "Access denied", "drill", "--db", "mysql://app:hunter2@"+testserver.MySQL(t).Addr()+"/levee")
}

func TestCtrlCRemovesTheKeysAndTheTable(t *testing.T) {
	redis, db := testserver.Redis(t), testserver.MySQL(t)
	admin, err := orders.Table{Source: orders.Source{URL: db.AdminURL()}}.Open()
	must(t, err)
	defer admin.Close()
	count := func() (keys, tables int64) {
		keys, err := redis.Client().DBSize(t.Context()).Result()
		must(t, err)
		const query = "SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = DATABASE()"
		must(t, admin.QueryRowContext(t.Context(), query).Scan(&tables))
		return keys, tables
	}

	// The keys of this scenario would outlive the test.
	cmd := command(t, "drill", "race", "--rows", "100", "--redis", redis.URL(), "--db", db.URL())
	must(t, cmd.Start())
	deadline := time.Now().Add(time.Minute)
	for keys, tables := count(); keys == 0 || tables == 0; keys, tables = count() {
		if time.Now().After(deadline) {
			t.Fatalf("the drill has made %d keys and %d tables", keys, tables)
		}
		time.Sleep(10 * time.Millisecond)
	}
	interrupt(t, cmd)
	if keys, tables := count(); keys != 0 || tables != 0 {
		t.Errorf("%d keys and %d tables are left", keys, tables)
	}
}

func TestCtrlCRemovesTheScratchServersAndKeepsTheOldPage(t *testing.T) {
	if testing.Short() {
		t.Skip("needs real servers")
	}
	file := filepath.Join(t.TempDir(), "report.html")
	must(t, os.WriteFile(file, []byte("old"), 0o600))
	cmd := command(t, "drill", "--real", "--rows", "100", "--html", file)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	_, err = bufio.NewReader(stdout).ReadString('\n') // the first note comes once the servers are up
	must(t, err)
	interrupt(t, cmd)
	if page, err := os.ReadFile(file); string(page) != "old" {
		t.Errorf("the old page is now %q, %v", page, err)
	}
}

func TestClosedOutputDoesNotSkipTheCleanUp(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, err)
	defer writer.Close()
	must(t, reader.Close())
	cmd := command(t, "drill", "stampede", "--strategy", "lease", "--rows", "100", "--callers", "1", "--procs", "1")
	cmd.Stdout = writer
	must(t, cmd.Run())
}

func interrupt(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	must(t, cmd.Process.Signal(os.Interrupt))
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != exitInterrupted {
		t.Errorf("after Ctrl-C: %v", err)
	}
}

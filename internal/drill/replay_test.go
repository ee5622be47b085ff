package drill_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/levee/levee/internal/drill"
	"github.com/levee/levee/internal/testserver"
)

func TestReplayLoadsEachKeyOnceForTheFleet(t *testing.T) {
	// Each of four processes reads each key twice. The keys differ only in a byte
	// that is not UTF-8, and the trace ends in the middle of a batch.
	const keys = 100
	var trace strings.Builder
	for n := range 2 * keys {
		trace.WriteString(strings.Repeat(fmt.Sprintf("k%s\n", []byte{byte(0x80 + n%keys)}), 4))
	}
	file := filepath.Join(t.TempDir(), "trace")
	if err := os.WriteFile(file, []byte(trace.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	server := testserver.Redis(t)
	opts := small("")
	opts.RedisURL = server.URL()
	got, err := drill.Replay(t.Context(), opts, drill.ReplayOptions{File: file, TTL: time.Hour, LocalSize: 1000}, rows{})
	want := drill.ReplayRow{
		Scenario: "replay", Requests: 8 * keys, LocalHits: 4 * keys, RedisHits: 3 * keys, OriginLoads: keys,
		LocalHitRatio: 0.5, RedisHitRatio: 0.75, HitRatio: 0.875,
	}
	if got != want || err != nil {
		t.Errorf("got  %+v, %v\nwant %+v", got, err, want)
	}
	if left, err := server.Client().DBSize(t.Context()).Result(); left != 0 || err != nil {
		t.Errorf("%d keys are left: %v", left, err)
	}
}

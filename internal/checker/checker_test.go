package checker

import (
	"cmp"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime/debug"
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/levee/levee/internal/testserver"
)

var (
	seedFlag    = flag.Uint64("seed", 0, "the seed of the traffic and the faults; 0 picks one")
	opsFlag     = flag.Int("ops", 0, "the least number of operations; 0 is 15,000 on the real server and 8,000 in virtual time")
	faultsFlag  = flag.Int("faults", len(faultKinds), "the least number of faults; the default is one of each kind")
	rereadsFlag = flag.Int("rereads", 0, "how many times to repeat each Lookup that gets a value; these are mostly local hits")
)

func TestMain(m *testing.M) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	// miniredis builds a Lua VM for each script, and collecting them would take most of the time.
	debug.SetGCPercent(400)
	testserver.Main(m)
}

func TestRandomFaults(t *testing.T) {
	check(t, startRealServer(t), realPace, cmp.Or(*opsFlag, 15_000))
}

func TestRandomFaultsInVirtualTime(t *testing.T) {
	t.Parallel()
	inVirtualTime(t, func(t *testing.T, redis *virtualServer) { check(t, redis, virtualPace, cmp.Or(*opsFlag, 8_000)) })
}

func check(t *testing.T, redis server, pace pace, ops int) {
	if *faultsFlag < len(faultKinds) {
		t.Fatalf("-faults is %d; it must be at least %d, one of each kind", *faultsFlag, len(faultKinds))
	}
	h := record(t, redis, even, pace, pickSeed(), func(r *run) { r.playAllFaults(ops, *faultsFlag) })
	v := judge(h, allowed)
	v.show(t, v.gaps(ops, *faultsFlag))
}

func pickSeed() uint64 {
	seed := *seedFlag
	for seed == 0 {
		seed = rand.Uint64()
	}
	// Not t.Log, which a run that hangs or crashes would never show.
	fmt.Printf("checker: -seed=%d -ops=%d -faults=%d -rereads=%d\n", seed, *opsFlag, *faultsFlag, *rereadsFlag)
	return seed
}

package checker

import (
	"cmp"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/levee/levee/internal/testserver"
)

var (
	seedFlag    = flag.Uint64("seed", 0, "the seed of the traffic and the faults; 0 picks one")
	opsFlag     = flag.Int("ops", 0, "the least number of operations; 0 is 15,000 on one real server, and otherwise 8,000")
	faultsFlag  = flag.Int("faults", 0, "the least number of faults; 0 is one of each kind")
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
	t.Parallel()
	check(t, newRealServer(t, testserver.Redis(t)), oneServer, realPace, pickSeed(), 15_000)
}

func TestRandomFaultsOnCluster(t *testing.T) {
	t.Parallel()
	seed := pickSeed()
	check(t, startClusterServer(t, seed), cluster, clusterPace, seed, 8_000)
}

func TestRandomFaultsInVirtualTime(t *testing.T) {
	t.Parallel()
	inVirtualTime(t, func(t *testing.T, redis *virtualServer) { check(t, redis, oneServer, sparePace, pickSeed(), 8_000) })
}

func check(t *testing.T, redis server, d deck, pace pace, seed uint64, defaultOps int) {
	ops, faults := cmp.Or(*opsFlag, defaultOps), cmp.Or(*faultsFlag, len(d.kinds))
	if faults < len(d.kinds) {
		t.Fatalf("-faults is %d; it must be at least %d, one of each kind", faults, len(d.kinds))
	}
	if faults >= len(d.kinds)+len(d.extras) {
		d.kinds = slices.Concat(d.kinds, d.extras)
	}
	v := judge(record(t, redis, even, pace, seed, func(r *run) { r.playAllFaults(d.kinds, ops, faults) }))
	v.show(t, v.gaps(d, ops, faults))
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

package operator

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
	"github.com/levee/levee/internal/wire"
)

func originAt(url string) Target {
	return Target{URL: url, Prefix: "shop", Origin: "main db", Patience: 10 * time.Second}
}

// join starts a process with a budget of 4, and waits until the ledger has it.
func join(t *testing.T, at Target) *levee.Origin {
	store, err := levee.OpenStore(at.URL, levee.StoreConfig{Prefix: at.Prefix, Timeout: 5 * time.Second})
	must(t, err)
	o, err := levee.NewOrigin(levee.OriginConfig{Name: at.Origin, Store: store, FleetMaxLoads: 4, MaxLoads: 10, MaxWait: levee.Off})
	must(t, err)
	t.Cleanup(func() { o.Close(); store.Close() })
	eventually(t, "the process has joined", func() bool { return o.Stats().Processes > 0 })
	return o
}

func shows(t *testing.T, b *Budget, parts ...string) {
	t.Helper()
	var out strings.Builder
	must(t, b.WriteText(&out))
	must(t, b.WriteJSON(&out))
	text := strings.Join(strings.Fields(out.String()), " ")
	for _, part := range parts {
		if !strings.Contains(text, part) || strings.ContainsAny(text, "\x1b\u009b") {
			t.Errorf("want %q and no control character in %q", part, text)
		}
	}
}

func TestBudgetIsShownAndOverriddenOnEachDeployment(t *testing.T) {
	for name, start := range map[string]func(*testing.T) string{
		"single": func(t *testing.T) string { return testserver.Redis(t).URL() + "/3" },
		"cluster": func(t *testing.T) string {
			return "redis+cluster://" + strings.Join(testserver.Cluster(t).Addrs(), ",")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			at := originAt(start(t))
			o := join(t, at)
			for range 6 {
				go func() { _ = o.Do(t.Context(), func(ctx context.Context) error { <-ctx.Done(); return nil }) }()
			}
			eventually(t, "the ledger has the process's demand", func() bool {
				b, err := ReadBudget(t.Context(), at)
				must(t, err)
				return b.Processes[0].Permits == 4 && *b.Processes[0].detail == detail{Demand: 6, InUse: 4, Seat: 4}
			})

			b, err := OverrideBudget(t.Context(), at, 12, time.Hour)
			must(t, err)
			shows(t, b, "budget 12 configured 4 override 12 for another", "use only 10", `"loads": 12`)
			eventually(t, "the process uses the override", func() bool { return o.Stats().Running == 6 })
			b, err = OverrideBudget(t.Context(), at, 0, 0)
			must(t, err)
			shows(t, b, "budget 4 configured 4 override none", `"override": null`)
			eventually(t, "the process has its own budget again", func() bool { return o.Stats().FleetLimit == 4 })
		})
	}
}

func TestAnOverrideThatNoProcessWouldFollowIsRefused(t *testing.T) {
	server := testserver.Redis(t)
	at, client := originAt(server.URL()), server.Client()
	refused := func(loads int, why string, keys int64) {
		t.Helper()
		_, err := OverrideBudget(t.Context(), at, loads, time.Hour)
		fails(t, err, why)
		if n := client.DBSize(t.Context()).Val(); keys >= 0 && n != keys {
			t.Errorf("Redis has %d keys, want %d", n, keys)
		}
	}
	_, err := ReadBudget(t.Context(), at)
	fails(t, err, "no running process")
	refused(2, "no running process", 0)
	refused(0, "no running process", 0)

	ledger := wire.Names{Prefix: at.Prefix}.Ledger(at.Origin)[0]
	const id = "old\x1b[2J\u009b"
	released := func(silent time.Duration) {
		must(t, client.HSet(t.Context(), ledger, id, fmt.Sprintf("1 1 %d 3 3 1", time.Now().Add(-silent).UnixMilli())).Err())
	}
	released(time.Minute)
	refused(2, "no running process", 1)
	released(-time.Hour) // so that it outlives the test
	refused(2, "every process runs an older levee", 1)

	o := join(t, at)
	refused(4, "cannot be raised above 3", -1)
	b, err := OverrideBudget(t.Context(), at, 2, time.Hour)
	must(t, err)
	shows(t, b, "budget 2 configured 3, the lowest of settings up to 4", "processes 2", `"old\x1b[2J\u009b" (older levee) 1 - - -`)

	// The override outlives the fleet, and can still be ended.
	must(t, client.HDel(t.Context(), ledger, id).Err())
	must(t, o.Close())
	_, err = ReadBudget(t.Context(), at)
	fails(t, err, "gets an override of 2")
	b, err = OverrideBudget(t.Context(), at, 0, 0)
	must(t, err)
	shows(t, b, "override none processes 0")
}

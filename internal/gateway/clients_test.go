package gateway

import (
	"context"
	"os/exec"
	"strings"
	"testing"
)

func TestExampleClientsReadAndInvalidate(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs Python and a JDK")
	}
	t.Setenv(TokenVariable, "s3cret")
	t.Setenv("no_proxy", "*")
	db, vars := users(t)
	execute(t, db, "INSERT INTO users VALUES ('a/b c+', 'Odd')")
	cfg := parse(t, strings.Replace(usersConfig, "user:", "order-total:", 1), vars)
	opened := make(chan *gateway, 1)
	url, _ := listening(t, func(ctx context.Context, opts Options) error {
		return serve(ctx, cfg, opts, func(_ context.Context, g *gateway) { opened <- g })
	})
	for program, file := range map[string]string{"python3": "client.py", "java": "Client.java"} {
		out, err := exec.CommandContext(t.Context(), program, "../../examples/serve/"+file, url, "a/b c+", "absent").CombinedOutput()
		if err != nil || !strings.Contains(string(out), "Odd") || !strings.Contains(string(out), "None") {
			t.Errorf("%s: %v, %s", file, err, out)
		}
	}
	if n := (<-opened).caches["order-total"].Stats().Writes; n != 4 {
		t.Errorf("%d invalidations, want 4", n)
	}
}

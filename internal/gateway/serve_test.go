package gateway

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/levee/levee/internal/drill/orders"
)

func TestStoppingLetsARunningReadFinish(t *testing.T) {
	t.Setenv(TokenVariable, "")
	_, vars := users(t)
	cfg := parse(t, strings.Replace(usersConfig, "${DB}", "${DB}\n    max_loads: 1\n    max_wait: off", 1), vars)
	opened := make(chan *gateway, 1)
	url, stop := listening(t, func(ctx context.Context, opts Options) error {
		return serve(ctx, cfg, opts, func(_ context.Context, g *gateway) { opened <- g })
	})
	d := (<-opened).databases["db"]
	release := occupy(t, d)
	answered, stopped := make(chan string, 1), make(chan error, 1)
	go func() { answered <- fmt.Sprint(fetch(url + "/v1/user/u1")) }()
	eventually(t, "the read waits", func() bool { return d.origin.Stats().Queued == 1 })

	go func() { stopped <- stop() }()
	eventually(t, "the port is closed", func() bool {
		conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
		if err == nil {
			conn.Close()
		}
		return err != nil
	})
	release()
	if answer := <-answered; !strings.Contains(answer, "Ada") {
		t.Errorf("answer: %s", answer)
	}
	must(t, <-stopped)
}

func TestDemoServesTheOrdersAndMakesTraffic(t *testing.T) {
	t.Setenv(TokenVariable, "")
	const rows = 50
	url, stop := listening(t, func(ctx context.Context, opts Options) error { return demo(ctx, opts, rows) })
	eventually(t, "the dashboard has a hot key", func() bool {
		_, body := fetch(url + "/dashboard/?format=json")
		return strings.Contains(body, `"key":"u`)
	})
	want := fmt.Sprintf(`{"user_code":"u7","orders":1,"total":%s}`, orders.Table{Rows: rows}.Totals()["u7"])
	if status, body := fetch(url + "/v1/order-total/u7"); status != 200 || strings.TrimSpace(body) != want {
		t.Errorf("got %d %s, want %s", status, body, want)
	}
	must(t, stop())
}

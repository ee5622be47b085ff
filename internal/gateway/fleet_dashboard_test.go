package gateway

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/levee/levee/internal/testserver"
)

func TestTheFleetsDashboardHasTheGatewaysRulesForAccess(t *testing.T) {
	redis := testserver.Redis(t)
	_, vars := users(t)
	yaml := "redis: {url: '" + redis.URL() + "', prefix: shop}\n" + usersConfig
	start(t, yaml, vars).expect(t, "GET /v1/user/u1", 200, "Ada")

	fleet := Fleet{RedisURL: redis.URL(), Prefix: "shop"}
	if err := Dashboard(t.Context(), fleet, Options{Listen: "0.0.0.0:0", Log: quiet}); !strings.Contains(fmt.Sprint(err), "needs a token") {
		t.Errorf("on an open address: %v", err)
	}
	url, _ := listening(t, func(ctx context.Context, opts Options) error { return Dashboard(ctx, fleet, opts) })
	eventually(t, "the gateway is listed", func() bool {
		_, body := fetch(url + "/dashboard/?format=json")
		return strings.Count(body, `"answers":true`) == 1 && strings.Contains(body, `"title":"Fleet shop"`) && strings.Contains(body, `"slowest_key":"u1"`)
	})
	request, err := http.NewRequest(http.MethodDelete, url+"/v1/_tags/a", nil)
	must(t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusNotFound {
		t.Errorf("an invalidation has the status %d", response.StatusCode)
	}

	// The file's other variables need not be set here.
	file := writeFile(t, "token: sesame\ndashboard: {hide_keys: true}\n"+yaml)
	url, _ = listening(t, func(ctx context.Context, opts Options) error { return Dashboard(ctx, Fleet{File: file}, opts) })
	if status, _ := fetch(url + "/dashboard/"); status != http.StatusUnauthorized {
		t.Errorf("without the token: %d", status)
	}
	eventually(t, "the gateway is listed without its keys", func() bool {
		_, body := fetch(strings.Replace(url, "//", "//me:sesame@", 1) + "/dashboard/?format=json")
		return strings.Contains(body, `"slowest_key":null`)
	})
}

func TestADemoSaysWhetherItMakesTraffic(t *testing.T) {
	titles := map[string]bool{}
	for _, noTraffic := range []bool{false, true} {
		url, _ := listening(t, func(ctx context.Context, opts Options) error {
			opts.NoTraffic = noTraffic
			return demo(ctx, opts, 100)
		})
		_, body := fetch(url + "/dashboard/?format=json")
		if strings.Contains(body, "--no-traffic") == noTraffic {
			t.Errorf("with NoTraffic %t, the report is %.300s", noTraffic, body)
		}
		title, _, _ := strings.Cut(body, ",")
		titles[title] = true
	}
	if len(titles) != 2 {
		t.Errorf("two gateways have the titles %v", titles)
	}
}

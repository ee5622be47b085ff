package gateway

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/levee/levee/internal/drill/orders"
	"github.com/levee/levee/internal/testserver"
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

func TestCheckFindsMistakesAndLeavesNoTrace(t *testing.T) {
	t.Setenv(TokenVariable, "")
	_, vars := users(t)
	redis := testserver.Redis(t)
	good := strings.Replace(usersConfig, "${DB}", vars["DB"], 1) + "    pins: [u1]\n    filter: {query: SELECT code FROM users}\n"
	opts := Options{Listen: "127.0.0.1:0", Log: quiet}
	must(t, Check(t.Context(), writeFile(t, good+"redis: {url: '"+redis.URL()+"'}"), opts))
	if keys := redis.Client().Keys(t.Context(), "*user*").Val(); len(keys) > 0 {
		t.Errorf("Redis has %v", keys)
	}
	for yaml, want := range map[string]string{
		strings.Replace(good, "SELECT name", "SELECT nom", 1): ":7: caches.user.query: does not prepare",
		good + "    jitter: 2":                                ":11: caches.user.jitter: is 2",
		good + "read_token: a":                                ":11: read_token: needs token too",
		good + "read_token: a\ntoken: a":                      ":11: read_token: is the same as token",
		good + "tls: {cert_file: c.pem, key_file: k.pem}":     ":11: tls: the certificate cannot be used: open ",
	} {
		if err := Check(t.Context(), writeFile(t, yaml), opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got: %v", want, err)
		}
	}
}

// issue writes a new certificate for 127.0.0.1 with its key, and returns a client that trusts only that.
func issue(t *testing.T, file string) *http.Client {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	must(t, os.WriteFile(file, append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true, ForceAttemptHTTP2: true}}
}

func TestTLSTakesARenewedCertificateAndOutlivesABadOne(t *testing.T) {
	t.Setenv(TokenVariable, "")
	_, vars := users(t)
	cfg := parse(t, usersConfig+"tls: {cert_file: both.pem, key_file: both.pem}", vars)
	cfg.dir, cfg.tls.rereadEvery = t.TempDir(), time.Nanosecond
	file := filepath.Join(cfg.dir, "both.pem")
	client := issue(t, file)
	url, _ := listening(t, func(ctx context.Context, opts Options) error {
		return serve(ctx, cfg, opts, func(context.Context, *gateway) {})
	})
	reads := func() {
		t.Helper()
		response, err := client.Get(url + "/v1/user/u1")
		must(t, err)
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK || response.TLS == nil || response.ProtoMajor != 1 {
			t.Errorf("got %s by %s", response.Status, response.Proto)
		}
	}
	reads()
	client = issue(t, file)
	reads()
	must(t, os.WriteFile(file, nil, 0o600))
	reads()
}

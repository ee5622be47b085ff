package main

import (
	"bufio"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// serveConfig writes a config beside an empty SQLite database.
func serveConfig(t *testing.T, ttl string) string {
	t.Helper()
	dir := t.TempDir()
	config := "origins:\n  db:\n    url: sqlite:empty.db\ncaches:\n  echo:\n    origin: db\n    query: SELECT ? AS said\n    ttl: " + ttl
	must(t, os.WriteFile(filepath.Join(dir, "empty.db"), nil, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "levee.yaml"), []byte(config), 0o600))
	return filepath.Join(dir, "levee.yaml")
}

func TestServeExplainsWhyItDoesNotStart(t *testing.T) {
	t.Setenv("LEVEE_TOKEN", "")
	good := serveConfig(t, "1m")
	expectRefusal(t, "either --config FILE or --demo", "serve")
	expectRefusal(t, "either --config FILE or --demo", "serve", "--demo", "--config", good)
	expectRefusal(t, `levee.yaml:8: caches.echo.ttl: "60" has no unit`, "serve", "--config", serveConfig(t, "60"))
	expectRefusal(t, "needs a token", "serve", "--config", good, "--listen", ":0")
	expectRefusal(t, "--listen takes host:port", "serve", "--config", good, "--listen", "8080")
}

func TestServeTakesItsTokenFromTheEnvironmentAndEndsCleanlyOnSIGTERM(t *testing.T) {
	t.Setenv("LEVEE_TOKEN", "hunter2")
	cmd := command(t, "serve", "--config", serveConfig(t, "1m"), "--listen", "127.0.0.1:0")
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	address := strings.TrimSpace(strings.TrimPrefix(line, "Listening on http://"))

	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for user, want := range map[string]int{"": http.StatusUnauthorized, "me:hunter2@": http.StatusOK} {
		response, err := client.Get("http://" + user + address + "/v1/echo/hello")
		must(t, err)
		response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("as %q: status %d, want %d", user, response.StatusCode, want)
		}
	}
	must(t, cmd.Process.Signal(syscall.SIGTERM))
	must(t, cmd.Wait())
}

func TestServeOutlivesItsTerminalUnderNohup(t *testing.T) {
	cmd := command(t, "serve", "--config", serveConfig(t, "1m"), "--listen", "127.0.0.1:0")
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `trap '' HUP; exec "$@"`, "sh"}, cmd.Args...)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	must(t, cmd.Process.Signal(syscall.SIGHUP))
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for range 50 {
		response, err := client.Get(strings.TrimSpace(strings.TrimPrefix(line, "Listening on ")) + "/healthz")
		must(t, err)
		response.Body.Close()
	}
	must(t, cmd.Process.Signal(syscall.SIGTERM))
	must(t, cmd.Wait())
}

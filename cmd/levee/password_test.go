package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/levee/levee/internal/testserver"
)

// passwordPiece matches either half of each password in this file.
var passwordPiece = regexp.MustCompile(`hunter|swordfish`)

// addresses have their passwords in every place and form. Nothing can be reached through
// them: HOST becomes the address of a server of the test, which refuses the password.
var addresses = []string{
	"redis://:hunter@HOST",
	"redis://hunter@HOST/x",
	"redis://u:hunter/swordfish@HOST",
	`redis://u:hunter"\=,@ swordfish@HOST`,
	"redis://HOST?password=hunter",
	"redis://HOST/0&PASS=hunter",
	"redis+sentinel://HOST/m?sentinel_password=hunter&swordfish",
	"mysql://u:hunter#swordfish@HOST/d",
	"mysql://HOST/d?Pwd=hunter@swordfish",
	"postgres://u:hunter@swordfish@HOST/d",
	"postgres://u:hunter%swordfish@HOST/d?sslpassword=swordfish",
	"sqlite://u:hunter//swordfish@HOST/d",
	"u:hunter,swordfish@tcp(HOST)/d",
	"host=HOST password = 'hunter swordfish'",
}

func expectNoPassword(t *testing.T, env string, args ...string) (output string) {
	t.Helper()
	cmd := command(t, args...)
	cmd.Dir, cmd.Env = t.TempDir(), append(cmd.Env, redisVariable+"="+env)
	stdout, stderr, _ := finish(t, cmd)
	if output = stdout + stderr; output == "" || passwordPiece.MatchString(output) {
		t.Errorf("levee %q: want a message with no password, got:\n%s", args, output)
	}
	return output
}

func TestNoArgumentShowsItsPassword(t *testing.T) {
	server := testserver.Redis(t, "--requirepass", "other")
	for _, line := range []string{
		"URL", "help URL", "-URL", "--URL", "__complete drill --URL x",
		"drill URL", "drill --procs URL", "drill --json=URL", "drill -db=URL", "drill --strategy URL",
		"drill --redis URL", "drill --db URL", "drill --html missing/URL", "drill replay URL", "drill-worker URL",
		"serve --config URL", "serve --config CONFIG --listen URL",
		"inspect c k --redis URL", "inspect c k", "inspect URL k --config CONFIG", "invalidate c k --replica-lag URL",
	} {
		t.Run(line, func(t *testing.T) {
			config := writeConfig(t, "redis: {url: 'redis://"+server.Addr()+"'}\n"+goodOrigin+goodCache)
			for _, address := range addresses {
				address = strings.ReplaceAll(address, "HOST", server.Addr())
				if line == "drill --db URL" && strings.HasPrefix(address, "mysql://"+server.Addr()) {
					continue // a MySQL client would wait for Redis to speak first
				}
				args := strings.Fields(line)
				for i := range args {
					args[i] = strings.NewReplacer("URL", address, "CONFIG", config).Replace(args[i])
				}
				expectNoPassword(t, address, args...)
			}
		})
	}
}

const (
	goodOrigin = "origins: {db: {url: 'sqlite:absent.db'}}\n"
	goodCache  = "caches: {c: {origin: db, query: 'SELECT ?', ttl: 1m}}\n"
)

func writeConfig(t *testing.T, yaml string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "levee.yaml")
	must(t, os.WriteFile(file, []byte(yaml), 0o600))
	return file
}

func TestNoConfigErrorShowsAPassword(t *testing.T) {
	db := testserver.MySQL(t)
	for _, yaml := range []string{
		"origins:\n  db:\n    url: URL\n" + goodCache,
		"origins: {db: {url: URL}}\n" + goodCache,
		"origins: {db: {url:URL}}\n" + goodCache,
		"origins:\n  db:\n    url: ${" + redisVariable + "}\n" + goodCache,
		"origins:\n  URL:\n" + goodCache,
		"redis:\n  timeout: URL\n" + goodOrigin + goodCache,
		"redis:\n  url: URL\n" + goodOrigin + goodCache,
	} {
		for _, address := range addresses {
			address = strings.ReplaceAll(address, "HOST", db.Addr())
			file := writeConfig(t, strings.ReplaceAll(yaml, "URL", address))
			expectNoPassword(t, address, "serve", "--listen", "127.0.0.1:0", "--config", file)
		}
	}
}

// The driver sends a parameter that it does not know to the server, whose error quotes it.
func TestMySQLDoesNotEchoAPasswordParameter(t *testing.T) {
	url := testserver.MySQL(t).URL() + "?pwd=)hunter%20swordfish"
	config := writeConfig(t, "origins:\n  db:\n    url: "+url+"\n"+goodCache)
	for _, args := range [][]string{{"drill", "--db", url}, {"serve", "--listen", "127.0.0.1:0", "--config", config}} {
		if output := expectNoPassword(t, "", args...); !strings.Contains(output, "SQL syntax") {
			t.Errorf("levee %s: want the server's error, got: %s", args[0], output)
		}
	}
}

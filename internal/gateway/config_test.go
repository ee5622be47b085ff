package gateway

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/levee/levee"
)

func TestMistakesAreReportedWithLineAndCauseAndNoSecret(t *testing.T) {
	_, vars := users(t)
	vars["SECRET"], vars["EMPTY"] = "hunter2", ""
	add := func(lines string) string { return usersConfig + lines + "\n" }
	swap := func(old, with string) string { return strings.Replace(usersConfig, old, with, 1) }
	for _, test := range []struct{ yaml, want string }{
		{"", ":1: origins: is required"},
		{"origins:\ncaches:", ":2: caches: is empty"},
		{swap("ttl", "tll"), ":8: caches.user.tll: unknown field; choose from audit, batch_query,"},
		{swap("    ttl: 1h\n", ""), ":5: caches.user.ttl: is required"},
		{swap("1h", "60"), `:8: caches.user.ttl: "60" has no unit`},
		{swap("1h", "1d"), `:8: caches.user.ttl: "1d" is not a duration`},
		{swap("1h", ""), ":8: caches.user.ttl: has no value"},
		{swap("1h", "${SECRET}"), `:8: caches.user.ttl: "${SECRET}" is not a duration`},
		{swap("1h", "${NOPE}"), ":8: caches.user.ttl: the environment variable NOPE is not set"},
		{swap("1h", "${TTL:-1h}"), ":8: caches.user.ttl: has a ${ that"},
		{add("    ttl: 2h"), ":9: caches.user.ttl: is already set on line 8"},
		{add("    jitter: 0"), `:9: caches.user.jitter: "0" is not above zero; write off`},
		{add("    jitter: 1.5"), ":9: caches.user.jitter: is 1.5; it must be less than 1"},
		{add("    slide_up_to: 1m"), ":9: caches.user.slide_up_to: is 1m0s; it must be longer than ttl"},
		{add("    key_pattern: a)(b"), `:9: caches.user.key_pattern: "a)(b" is not a regular expression`},
		{add("    key_pattern: [0-9]"), ":9: caches.user.key_pattern: must be a single value"},
		{add("    key_pattern: u.\n    pins:\n    - u1\n    - x"), ":12: caches.user.pins.1: is not a valid key"},
		{add("    pins: [caf\xe9]"), ":9: caches.user.pins.0: is not valid text; save the file as UTF-8"},
		{add("    filter:\n      query: SELECT code FROM users\n      false_positive_rate: 0.9"), ":11: caches.user.filter.false_positive_rate: is 0.9"},
		{add("    filter:\n      query: SELECT ?"), ":10: caches.user.filter.query: has a parameter"},
		{add("token: ${EMPTY}"), ":9: token: is empty"},
		{add("redis:\n  url: http://:hunter2@127.0.0.1:1"), ":10: redis.url: "},
		{add("redis:\n  url: redis://127.0.0.1:1\n  lease_ttl: 2h"), ":11: redis.lease_ttl: is 2h0m0s"},
		{add("---\ntoken: x"), ":9: a second YAML document"},
		{add("    rows: a: b"), ":9: not valid YAML"},
		{swap("    ttl", "   ttl"), ":8: not valid YAML"},
		{swap("    ttl", "\tttl"), ":8: the line is indented with a tab"},
		{swap("    ttl", "\u00a0\u00a0\u00a0\u00a0ttl"), ":8: the line has a no-break space (U+00A0) in column 1"},
		{swap("ttl: ", "ttl:\u00a0"), ":8: the line has a no-break space (U+00A0) in column 9"},
		{swap("ttl", "\u200bttl"), ":8: the line has an unusual or invisible space (U+200B) in column 5"},
		{swap("name FROM", "name\u00a0FROM"), ":7: the line has a no-break space"},
		{swap("user:", "_user:"), ":5: caches._user: a name is"},
		{add("    key: code"), ":9: caches.user.key: must be a list"},
		{add("    key: [a, a]"), `:9: caches.user.key.1: "a" is in key twice`},
		{add("    key: [{name: a, type: int}]"), `:9: caches.user.key.0.type: "int" is neither text nor integer`},
		{add("    key: [a]\n    key_pattern: a"), ":10: caches.user.key_pattern: cannot be set beside key"},
		{add("    key: [{name: a, type: integer}]\n    pins: [7, x]"), ":10: caches.user.pins.1: is not a valid key"},
		{add("    tags: ['a:{b']"), `:9: caches.user.tags.0: "a:{b" is not a tag`},
		{add("    empty: ok"), ":9: caches.user.empty: can be ok only with rows: many"},
		{add("    batch_query: SELECT 1 WHERE 1 IN (?)"), ":9: caches.user.batch_query: needs key"},
		{add("    key: [a]\n    batch_query: SELECT ?"), ":10: caches.user.batch_query: must have IN (?)"},
		{add("token: \x01"), "yaml: not valid YAML: control characters"},
		{"a: b: c", ":1: not valid YAML"},
		{add("token: *hunter2"), ":9: not valid YAML: no anchor has this name"},
		{add("    jitter: NaN"), ":9: caches.user.jitter: is NaN; it must be a positive number or off"},
		{swap("user:", "a/b:"), ":5: caches.a/b: a name is"},
		{swap("origin: db", "origin: bd"), ":6: caches.user.origin: names no origin; choose from db"},
		{swap("FROM users", "FROM ${SECRET}"), ":7: caches.user.query: does not prepare: SQL logic error: no such table: ${SECRET}"},
		{swap("?", "'?'"), ":7: caches.user.query: has no parameter"},
		{swap("${DB}", "${DB}\n    fleet_max_loads: 5"), ":4: origins.db.fleet_max_loads: needs a redis section"},
		{swap("${DB}", "${DB}\n    break_at: 2"), ":4: origins.db.break_at: is 2"},
		{swap("${DB}", "oracle://u:hunter2@127.0.0.1:1/d"), ":3: origins.db.url: must begin with"},
		{swap("${DB}", "mysql://u:hunter2%@127.0.0.1:1/d"), ":3: origins.db.url: the driver does not accept"},
		{swap("${DB}", "postgres://u:hunter2@127.0.0.1:x/d"), ":3: origins.db.url: the driver does not accept"},
		{swap("${DB}", "postgres://localhost:1/hunter2@127.0.0.1:1/d"), ":3: origins.db.url: the driver does not accept"},
		{swap("${DB}", "mysql://localhost:1/d#hunter2@127.0.0.1:1/d"), ":3: origins.db.url: the driver does not accept"},
		{add("redis: {url: redis://:a,hunter2,b@127.0.0.1:1}"), ":9: redis: has a URL, or a piece of one, where a name belongs"},
		{swap("1h", "redis://:hunter2@127.0.0.1:1"), `:8: caches.user.ttl: "redis://...@127.0.0.1:1" is not a duration`},
		{swap("${DB}", "sqlite://u:a//hunter2@h/d"), ":3: origins.db.url: sqlite://...@h/d names no SQLite file"},
		{swap("${DB}", "sqlite:absent.db"), "absent.db"},
	} {
		_, err := tryOpen(t, test.yaml, vars)
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want %q and no secret, got: %v", test.want, err)
		}
	}
}

func parse(t *testing.T, yaml string, vars env) *config {
	t.Helper()
	cfg, err := parseConfig("levee.yaml", []byte(yaml), vars.lookup)
	must(t, err)
	must(t, cfg.src.err())
	return cfg
}

func TestVariablesAreNeverReadAsYAMLOrURLSyntax(t *testing.T) {
	const secret = "*a: [b] #\"c'\n- ${DB} p@ss/%41+?"
	yaml := strings.Replace(usersConfig, "${DB}", "mysql://app:${S}@${HOST}/shop", 1) + "    pins: ['$${S}$1', 007]\ntoken: ${S}"
	cfg := parse(t, yaml, env{"S": secret, "HOST": "127.0.0.1:1"})
	u, err := url.Parse(cfg.origins[0].url)
	must(t, err)
	if password, _ := u.User.Password(); password != secret || cfg.tokens.full != secret || u.Host != "127.0.0.1:1" {
		t.Errorf("password %q, token %q, host %q", password, cfg.tokens.full, u.Host)
	}
	if pins := strings.Join(cfg.caches[0].pins, " "); pins != "${S}$1 007" {
		t.Errorf("pins: %s", pins)
	}
}

func TestAnchorsShareSettings(t *testing.T) {
	yaml := strings.Replace(usersConfig, "user:", "user: &shared", 1) + "    jitter: off\n  vip:\n    <<: *shared\n    ttl: forever"
	caches := parse(t, yaml, env{"DB": "x"}).caches
	if vip := caches[1]; vip.TTL != levee.Forever || vip.Jitter != levee.Off || vip.query != caches[0].query {
		t.Errorf("vip: %+v", vip)
	}
}

func TestExampleReadsTheSameAsWindowsSavesIt(t *testing.T) {
	data, err := os.ReadFile("../../examples/serve/levee.yaml")
	must(t, err)
	vars := env{"REDIS_PORT": "1", "DB_PORT": "1", "DB_PASSWORD": "x"}
	want := parse(t, string(data), vars).caches[1].Version
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(string(data))
	must(t, err)
	for _, yaml := range []string{utf16, "\uFEFF" + strings.ReplaceAll(string(data), "\n", "\r\n")} {
		if got := parse(t, yaml, vars).caches[1].Version; got != want {
			t.Errorf("version %s, want %s", got, want)
		}
	}
}

// Gateways of different releases share values only if they agree on this.
func TestVersionOfAConfigWithoutNewSettingsIsStable(t *testing.T) {
	want := fmt.Sprintf("%.8x", sha256.Sum256([]byte("1 false SELECT name FROM users WHERE code = ?")))
	versions := map[string]bool{}
	for i, more := range []string{"", "    key: [a]", "    key: [{name: a, type: integer}]", "    tags: [a]", "    rows: many"} {
		got := parse(t, usersConfig+more, env{"DB": "x"}).caches[0].Version
		if versions[got] || i == 0 && got != want {
			t.Errorf("with %q, the version is %s", more, got)
		}
		versions[got] = true
	}
}

func TestLocateNeedsOnlyTheVariablesOfRedis(t *testing.T) {
	file := writeFile(t, strings.Replace(usersConfig, "${DB}", "${LEVEE_TEST_UNSET}", 1)+
		"    replica_lag: 2s\nredis:\n  url: ${LEVEE_TEST_REDIS}\n  prefix: shop")
	if _, err := Locate(file, "user"); err == nil || !strings.Contains(err.Error(), "LEVEE_TEST_REDIS is not set") {
		t.Errorf("without the variable: %v", err)
	}
	t.Setenv("LEVEE_TEST_REDIS", "redis://127.0.0.1:1")
	got, err := Locate(file, "user")
	must(t, err)
	if got.RedisURL != "redis://127.0.0.1:1" || got.Prefix != "shop" || got.ReplicaLag != 2*time.Second {
		t.Errorf("got %+v", got)
	}
	if _, err := Locate(file, "usr"); err == nil || !strings.Contains(err.Error(), "choose from user") {
		t.Errorf("unknown cache: %v", err)
	}
}

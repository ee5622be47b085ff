package secreturl_test

import (
	"fmt"
	"testing"

	"github.com/levee/levee/internal/secreturl"
)

func TestCheck(t *testing.T) {
	for raw, accepted := range map[string]bool{
		"redis://h":                                         true,
		"REDIS+cluster://u:p@ss@h1:1,h2:2":                  true,
		"redis://u:p@h?client_name=me@home":                 true,
		"redis://u:p@h#":                                    true,
		"unix://u:p@/run/redis@6379.sock?db=1":              true,
		"mysql://me@server:p@ss@h:3306/d?tls=true#note":     true,
		"postgres://u:p%40%2F@h1:1,[::1]:2/d":               true,
		"postgres://u:p@h?application_name=me@home":         true,
		"postgres:///d?host=/tmp&user=me@db&password=a#b@c": true,

		"":                false,
		"h:6379":          false,
		"u:p@tcp(h)/d":    false,
		"redis://u:1/x@h": false,
		"redis://u:1?x@h": false,
		"redis+sentinel://h/m?sentinel_password=a#b": false,
		"unix://u:a#b@/redis.sock":                   false,
		"mysql://u:1#x@h/d":                          false,
		"mysql://u:a@b/c=@h/d":                       false,
		"postgres://u:1/x?y@h/d":                     false,
		"postgres://u:p@ss@h/d":                      false,
	} {
		if err := secreturl.Check(raw); (err == nil) != accepted {
			t.Errorf("Check(%q) = %v", raw, err)
		}
	}
}

func TestHideMasksAQuotedInput(t *testing.T) {
	for input, want := range map[string]string{
		"redis://:pw@h:1/0":                 "redis://...@h:1/0",
		"redis://:!?@h":                     "redis://...@h",
		"redis://pw@h":                      "redis://...@h",
		"mysql://u:a/b?c#d@e\"f\\g\n@h/d":   "mysql://...@h/d",
		"jdbc:mysql://u:pw@h/d":             "...@h/d",
		"u:pw@tcp(h:1)/d":                   "...@tcp(h:1)/d",
		"redis://h?db=1&PassWord=a&b#c":     "redis://h?db=1&PassWord=...",
		"redis://h:1?sentinel_password=a@b": "redis://...",
		"postgres://u:a@h/d?sslpassword=b":  "postgres://...@h/d?sslpassword=...",
		"host=h password = 'a b' port=1":    "host=h password = ...",
		"Server=h;Pwd={a;b}":                "Server=h;Pwd=...",

		"redis://h:1/0":                         "redis://h:1/0",
		"me@example.com":                        "me@example.com",
		"mysql://h/d?allowNativePasswords=true": "mysql://h/d?allowNativePasswords=true",
	} {
		const format = "%s is wrong, as is %[1]q"
		if got, want := secreturl.Hide(fmt.Sprintf(format, input), input), fmt.Sprintf(format, want); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestHideMasksPiecesAndLeavesTheRest(t *testing.T) {
	for _, test := range []struct{ input, text, want string }{
		{"--mysql://u:ab=cd@h", "unknown flag: --mysql://u:ab", "unknown flag: --mysql://..."},
		{"--procs=u:pw@h", `bad value "u:pw@h"`, `bad value "u:...@h"`},
		{"redis://h?sentinel_password=ab&cd", "unexpected option: cd", "unexpected option: ..."},
		{"mysql://h/d?pwd=ab%21cd", "syntax error near '!cd'", "syntax error near '!...'"},
		{"postgres://u:ab@cd/ef?gh=ij@h/d", "lookup cd, database=ef", "lookup ..., database=..."},

		{"postgres://postgres:postgres@h/d", "user=postgres is refused", "user=postgres is refused"},
		{"postgres://h:1/d?user=me@db&password=x&sslmode=require", "user=me: d needs sslmode", "user=me: d needs sslmode"},
		{"mysql://user:pass@h", "as in mysql://user:password@h/d", "as in mysql://user:password@h/d"},
		{"redis://:12ab@h:1", "dial h:1: refused", "dial h:1: refused"},
	} {
		if got := secreturl.Hide(test.text, test.input); got != test.want {
			t.Errorf("with %s: got %q, want %q", test.input, got, test.want)
		}
	}
}

func TestHasPassword(t *testing.T) {
	for text, want := range map[string]bool{
		"https://u:pw@h": true, "redis://pw@h": true, "u:pw@tcp(h)/d": true, "redis://h?pwd=x": true, "host=h password=x": true,
		"user:bob@example.com": false, "https://example.com/@bob": false, "compass=north": false,
	} {
		if got := secreturl.HasPassword(text); got != want {
			t.Errorf("HasPassword(%q) = %t", text, got)
		}
	}
}

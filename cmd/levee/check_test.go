package main

import (
	"strings"
	"testing"

	"github.com/levee/levee/internal/testserver"
)

func TestCheckFromTheCommandLine(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	must(t, server.Client().ACLSetUser(t.Context(), "ops", "on", ">hunter2", "~shop:*", "&*", "+@all").Err())
	url := "redis://ops:hunter2@" + server.Addr()
	for _, step := range []struct {
		args, want string
		code       int
	}{
		{"--prefix shop --redis " + url, "levee can use this Redis", 0},
		{"--redis " + url, "add ~levee:*", 1},
		{"--prefix {a} --redis " + url, "brace", 1},
		{"--redis=", "give the Redis URL", 1},
		{url, "--redis", 1},
	} {
		stdout, stderr, code := finish(t, command(t, strings.Fields("check "+step.args)...))
		if all := stdout + stderr; code != step.code || !strings.Contains(all, step.want) || strings.Contains(all, "hunter2") {
			t.Errorf("check %s: exit code %d and\n%s", step.args, code, all)
		}
	}
}

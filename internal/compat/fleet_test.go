package compat

import (
	"testing"

	"github.com/levee/levee/internal/testserver"
)

// A fleet is the Redis and the database that the processes of one scenario share.
type fleet struct {
	t     *testing.T
	redis *testserver.RedisServer
	db    *database
}

func newFleet(t *testing.T) *fleet {
	return &fleet{t, testserver.Redis(t), startDatabase(t)}
}

func (f *fleet) start(b build, flags ...string) *process {
	f.t.Helper()
	return f.startAt(f.redis.URL(), b, flags...)
}

func (f *fleet) startAt(redisURL string, b build, flags ...string) *process {
	f.t.Helper()
	return startProcess(f.t, b, append([]string{"-redis", redisURL, "-database", f.db.url}, flags...))
}

// expectRows waits for a read, and checks that it gave what the database has now.
func (f *fleet) expectRows(r *read) {
	f.t.Helper()
	for i, a := range r.wait() {
		equal(f.t, "the "+r.process.name+" process's value for "+r.keys[i], a.Row, f.db.row(r.keys[i]))
	}
}

// expectLoads checks that each key has been loaded n times by all processes together.
func (f *fleet) expectLoads(n int, keys ...string) {
	f.t.Helper()
	for _, key := range keys {
		equal(f.t, "loads of "+key, f.db.loadsOf(key), n)
	}
}

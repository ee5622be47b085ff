package testserver

import (
	"testing"

	"go.uber.org/goleak"
)

// Main runs a package's tests, and fails them if a goroutine is left. It spares only
// go-redis's redialler, which sleeps for a second before it sees that its client is closed.
func Main(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

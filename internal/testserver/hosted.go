package testserver

import (
	"context"
	"testing"

	"github.com/levee/levee/internal/scratch"
)

// Limits are what a hosted service does not allow.
type Limits = scratch.Limits

// Hosted imitates a hosted Redis in front of one server, or of a Cluster's Addrs, which
// it hides behind its one address.
func Hosted(t testing.TB, limits Limits, shards ...string) *scratch.Hosted {
	t.Helper()
	return start(t, func(context.Context) (*scratch.Hosted, error) { return scratch.StartHosted(limits, shards...) })
}

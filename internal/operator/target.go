// Package operator is levee check, levee inspect, levee invalidate and levee budget: what
// a person does by hand to the Redis of a running fleet.
package operator

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/keys"
	"github.com/levee/levee/internal/redisurl"
	"github.com/levee/levee/internal/secreturl"
	"github.com/levee/levee/internal/wire"
)

// A Target is a fleet in one Redis, or one of its caches or origins.
type Target struct {
	URL    string // as for levee.OpenStore
	Prefix string
	Cache  string
	Origin string
	// Patience bounds each wait for Redis.
	Patience time.Duration
}

func (t Target) names() wire.Cache { return wire.Names{Prefix: t.Prefix}.Cache(t.Cache) }

// connect checks the arguments, and returns a client. Its errors quote no part of a password.
func (t Target) connect(ids ...string) (redis.UniversalClient, error) {
	// Messages and reports quote the name.
	for kind, name := range map[string]string{"cache": t.Cache, "origin": t.Origin} {
		if strings.Contains(name, "://") && secreturl.HasPassword(name) {
			return nil, fmt.Errorf("the %s's name is a URL; give that with --redis", kind)
		}
	}
	for i, id := range ids {
		if len(id) > keys.MaxLen {
			return nil, fmt.Errorf("key %d has %d bytes, and a key has at most %d", i+1, len(id), keys.MaxLen)
		}
	}
	client, err := redisurl.Client(t.URL)
	if err != nil {
		return nil, fmt.Errorf("the Redis URL is not valid: %w", err)
	}
	return client, nil
}

// A generation is what Redis has of a cache's generation.
type generation struct {
	// Every process that has the cache keeps this key alive, and puts it back if it is lost.
	exists bool
	number int64 // 0 if it is missing or damaged
}

func readGeneration(ctx context.Context, client redis.UniversalClient, of wire.Cache) (generation, error) {
	text, err := client.Get(ctx, of.Generation()).Result()
	switch {
	case errors.Is(err, redis.Nil):
		return generation{}, nil
	case err != nil && !redis.HasErrorPrefix(err, "WRONGTYPE"):
		return generation{}, fmt.Errorf("reading from Redis: %w", err)
	}
	number, _ := wire.ParseGeneration(text)
	return generation{exists: true, number: number}, nil
}

func (t Target) unknown() error {
	return fmt.Errorf("no cache named %q is known to this Redis under the prefix %q; "+
		"check the name, --prefix and the database in the URL", t.Cache, t.Prefix)
}

package operator

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/secreturl"
	"github.com/levee/levee/internal/tags"
)

// neverTrim is the command's MaxTags. The lowest of any writer holds, so with the default the
// command would shorten the log of a fleet that keeps more, and outdate values of other tags.
const neverTrim = math.MaxInt32

// InvalidateTags clears every entry that has one of the tags, which are distinct, in all
// caches of the fleet. It returns nil only if Redis has acknowledged them all.
func InvalidateTags(ctx context.Context, t Target, names []string) error {
	if err := checkTags(names); err != nil {
		return fmt.Errorf("nothing was invalidated: %w", err)
	}
	client, err := t.connect()
	if err != nil {
		return err
	}
	defer client.Close()

	// This comes before the Store, which would write under a mistyped prefix.
	if err := t.requireAnyCache(ctx, client); err != nil {
		return fmt.Errorf("nothing was invalidated: %w", err)
	}
	store, err := t.store(client)
	if err != nil {
		return err
	}
	defer store.Close()
	return t.confirm(ctx, store, len(names), store.InvalidateTags(ctx, names...))
}

// checkTags comes first because the library would go on with the valid ones.
func checkTags(names []string) error {
	for _, name := range names {
		_, err := tags.IDs([]string{name})
		if err != nil && secreturl.HasPassword(name) {
			// The error quotes the tag's beginning, and a password that is cut short escapes the mask.
			return errors.New("a tag is too long, and is a URL with a password; give that with --redis")
		} else if err != nil {
			return err
		}
	}
	return nil
}

// requireAnyCache searches until it meets a cache. Where tags are in use the prefix is very
// likely right, so the search is short, and only one that ends without a cache is a refusal.
// A large Redis, a lost shard or a user without SCAN then does not prevent an invalidation.
func (t Target) requireAnyCache(ctx context.Context, client redis.UniversalClient) error {
	asking, cancel := context.WithTimeout(ctx, t.Patience)
	defer cancel()
	g, unread := readGeneration(asking, client, t.names().Tags())
	if _, isCluster := client.(*redis.ClusterClient); unread != nil && !isCluster { // another shard may still answer
		return unread
	}
	limit := t.longSearch()
	if g.exists {
		limit = t.Patience / 50
	}

	var known atomic.Bool
	err := t.searchCaches(ctx, client, limit, func(string) bool {
		known.Store(true)
		return false
	})
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case known.Load() || err != nil && g.exists:
		return nil
	case err != nil:
		return fmt.Errorf("looking for a cache under the prefix %q: %w", t.Prefix, err)
	}
	return t.noCaches()
}

package operator

// Nothing in Redis lists the caches, but each has a generation. This file searches the keys
// for those, which also finds the caches of every earlier release.

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/wire"
)

// keysPerScan holds up a server's other clients for only a few milliseconds.
const keysPerScan = 2000

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// longSearch is the time for a search that has to pass every key, which takes many waits.
func (t Target) longSearch() time.Duration { return 12 * t.Patience }

// searchCaches calls found with the name of each cache until that returns false. A name may
// come twice, and the masters of a Cluster call at the same time.
func (t Target) searchCaches(ctx context.Context, client redis.UniversalClient, limit time.Duration, found func(name string) bool) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s := search{Target: t, limit: limit, began: time.Now(), found: func(name string) {
		if !found(name) {
			stop()
		}
	}}

	cluster, ok := client.(*redis.ClusterClient)
	if !ok {
		if err := t.refuseClusterNode(ctx, client); err != nil {
			return err
		}
		return s.scan(ctx, client)
	}
	mapping, cancel := context.WithTimeout(ctx, t.Patience)
	defer cancel()
	return cluster.ForEachMaster(mapping, func(_ context.Context, master *redis.Client) error {
		if err := s.scan(ctx, master); err != nil {
			return fmt.Errorf("on the master %s: %w", master.Options().Addr, err)
		}
		return nil
	})
}

type search struct {
	Target
	limit time.Duration
	began time.Time
	found func(name string)
}

func (s search) scan(ctx context.Context, server redis.Cmdable) error {
	names := wire.Names{Prefix: s.Prefix}
	pattern := globEscaper.Replace(names.Generations()) + "*"
	for cursor := uint64(0); ; {
		asking, cancel := context.WithTimeout(ctx, s.Patience)
		page, next, err := server.Scan(asking, cursor, pattern, keysPerScan).Result()
		cancel()
		if redis.IsPermissionError(err) {
			return fmt.Errorf("this user may not run SCAN; add +scan to its ACL (%w)", err)
		} else if err != nil {
			return fmt.Errorf("reading from Redis: %w", err)
		}
		for _, key := range page {
			if name, ok := names.CacheOfGeneration(key); ok {
				s.found(name)
			}
		}
		if cursor = next; cursor == 0 {
			return nil
		}
		if time.Since(s.began) >= s.limit {
			return fmt.Errorf("searching the keys of this Redis takes longer than %v", s.limit)
		}
	}
}

// refuseClusterNode is needed because one node of a Cluster answers SCAN with its own keys
// and no warning. It does redirect a read, so this reads in each third of the slots.
func (t Target) refuseClusterNode(ctx context.Context, client redis.Cmdable) error {
	ctx, cancel := context.WithTimeout(ctx, t.Patience)
	defer cancel()
	for _, hashTag := range []int{0, 1, 3} {
		err := client.Get(ctx, t.names().Since(hashTag)).Err()
		if _, moved := redis.IsMovedError(err); moved {
			return errors.New("this server is one node of a Cluster; use a redis+cluster:// URL")
		}
		if _, answered := errors.AsType[redis.Error](err); err != nil && !answered {
			return fmt.Errorf("reading from Redis: %w", err)
		}
	}
	return nil
}

package gateway

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A Location is what a command needs to reach one cache's records in Redis.
type Location struct {
	RedisURL   string // may hold a password
	Prefix     string
	ReplicaLag time.Duration
}

// Locate finds the named cache in a config file. It connects to nothing, and needs
// only those environment variables that the answer depends on.
func Locate(file, cache string) (Location, error) {
	c, err := readConfig(file)
	if err != nil {
		return Location{}, err
	}
	path := "caches." + cache
	needed := []string{"redis.url", "redis.prefix", path + ".replica_lag"}
	c.src.mistakes = slices.DeleteFunc(c.src.mistakes, func(m mistake) bool { return m.unset && !slices.Contains(needed, m.path) })
	if err := c.src.err(); err != nil {
		return Location{}, err
	}
	if c.redisURL == "" {
		return Location{}, fmt.Errorf("%s has no redis section, so its caches live in each process alone", file)
	}
	var names []string
	for _, k := range c.caches {
		if k.Name == cache {
			return Location{c.redisURL, cmp.Or(c.store.Prefix, "levee"), max(k.ReplicaLag, 0)}, nil
		}
		names = append(names, k.Name)
	}
	return Location{}, fmt.Errorf("%s has no cache %q; choose from %s", file, cache, strings.Join(names, ", "))
}

package gateway

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A Location is what a command needs to reach one cache's records, or one origin's ledger, in Redis.
type Location struct {
	RedisURL   string // may hold a password
	Prefix     string
	ReplicaLag time.Duration // of a cache
}

// Locate finds the named cache in a config file. It connects to nothing, and needs
// only those environment variables that the answer depends on. With no name, it finds only Redis.
func Locate(file, cache string) (Location, error) {
	c, at, err := locateRedis(file, "caches."+cache+".replica_lag")
	if err != nil || cache == "" {
		return at, err
	}
	var names []string
	for _, k := range c.caches {
		if k.Name == cache {
			at.ReplicaLag = max(k.ReplicaLag, 0)
			return at, nil
		}
		names = append(names, k.Name)
	}
	return Location{}, fmt.Errorf("%s has no cache %q; choose from %s", file, cache, strings.Join(names, ", "))
}

// LocateOrigin is Locate for an origin.
func LocateOrigin(file, origin string) (Location, error) {
	c, at, err := locateRedis(file)
	if err != nil {
		return Location{}, err
	}
	var names []string
	for _, o := range c.origins {
		if o.Name == origin {
			return at, nil
		}
		names = append(names, o.Name)
	}
	return Location{}, fmt.Errorf("%s has no origin %q; choose from %s", file, origin, strings.Join(names, ", "))
}

// locateRedis lets a variable be unset, unless Redis or one of the needed settings has it.
func locateRedis(file string, needed ...string) (*config, Location, error) {
	c, err := readConfig(file)
	if err != nil {
		return nil, Location{}, err
	}
	needed = append(needed, "redis.url", "redis.prefix")
	c.src.mistakes = slices.DeleteFunc(c.src.mistakes, func(m mistake) bool { return m.unset && !slices.Contains(needed, m.path) })
	if err := c.src.err(); err != nil {
		return nil, Location{}, err
	}
	if c.redisURL == "" {
		return nil, Location{}, fmt.Errorf("%s has no redis section, so its caches and budgets live in each process alone", file)
	}
	return c, Location{RedisURL: c.redisURL, Prefix: cmp.Or(c.store.Prefix, "levee")}, nil
}

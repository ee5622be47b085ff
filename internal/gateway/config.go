package gateway

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/levee/levee"
)

// A config is a file that has been read. docs/serve.md describes its keys.
type config struct {
	src      *source
	dir      string // where relative SQLite paths start
	token    string
	hideKeys bool
	redisURL string
	store    levee.StoreConfig
	origins  []*originConfig
	caches   []*cacheConfig
}

type originConfig struct {
	levee.OriginConfig
	patience time.Duration // in place of permitPatience, for tests
	path     string
	url      string
}

type cacheConfig struct {
	levee.Config[string, []byte]
	path      string
	origin    string
	query     string
	manyRows  bool
	pattern   *regexp.Regexp // nil admits any text
	keysQuery string
	pins      []string
	warmHot   bool
}

// readConfig fails only if the file is not YAML. Other mistakes are in src.
func readConfig(file string) (*config, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return parseConfig(file, data, os.LookupEnv)
}

func parseConfig(file string, data []byte, lookupEnv func(string) (string, bool)) (*config, error) {
	src := &source{name: file, lookupEnv: lookupEnv, lines: map[string]int{}, secrets: map[string]string{}}
	root, err := src.document(data)
	if err != nil {
		return nil, err
	}
	c := &config{src: src, dir: filepath.Dir(file)}
	setting{src: src, node: root}.fields(map[string]reader{
		"token":     text(&c.token),
		"redis":     c.readRedis,
		"origins":   named(c.readOrigin),
		"caches":    named(c.readCache),
		"dashboard": func(s setting) { s.fields(map[string]reader{"hide_keys": boolean(&c.hideKeys)}) },
	}, "origins", "caches")
	if len(src.mistakes) == 0 {
		c.crossCheck()
	}
	return c, nil
}

// Names go into URLs and metric labels as they are.
var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$`)

func named(read func(name string, s setting)) reader {
	return func(s setting) {
		if isNull(s.node) || len(s.node.Content) == 0 && s.node.Value == "" {
			s.report("is empty")
		}
		s.entries(func(name string, entry setting) {
			if !validName.MatchString(name) {
				entry.report("a name is up to 100 letters, digits and _ . -, and begins with a letter or digit")
			}
			read(name, entry)
		})
	}
}

func (c *config) readRedis(s setting) {
	s.fields(map[string]reader{
		"url":       address(&c.redisURL),
		"prefix":    text(&c.store.Prefix),
		"timeout":   duration(&c.store.Timeout),
		"lease_ttl": duration(&c.store.LeaseTTL),
	}, "url")
}

func (c *config) readOrigin(name string, s setting) {
	o := &originConfig{path: s.path}
	o.Name = name
	s.fields(map[string]reader{
		"url":             address(&o.url),
		"max_loads":       integer(&o.MaxLoads),
		"fleet_max_loads": integer(&o.FleetMaxLoads),
		"strict":          boolean(&o.Strict),
		"rate":            number(&o.Rate),
		"max_queue":       integer(&o.MaxQueue),
		"max_wait":        duration(&o.MaxWait),
		"timeout":         duration(&o.Timeout),
		"break_at":        number(&o.BreakAt),
		"break_for":       duration(&o.BreakFor),
	}, "url")
	c.origins = append(c.origins, o)
}

func (c *config) readCache(name string, s setting) {
	k := &cacheConfig{path: s.path}
	k.Name = name
	s.fields(map[string]reader{
		"origin":                 text(&k.origin),
		"query":                  text(&k.query),
		"rows":                   either(&k.manyRows, "one", "many"),
		"key_pattern":            scalar(&k.pattern, wholeKeyPattern),
		"filter":                 k.readFilter,
		"pins":                   list(&k.pins),
		"warm_hot":               boolean(&k.warmHot),
		"ttl":                    duration(&k.TTL),
		"jitter":                 number(&k.Jitter),
		"not_found_ttl":          duration(&k.NotFoundTTL),
		"refresh_ahead":          number(&k.RefreshAhead),
		"stale_while_revalidate": duration(&k.StaleWhileRevalidate),
		"stale_if_error":         duration(&k.StaleIfError),
		"slide_up_to":            duration(&k.SlideUpTo),
		"replica_lag":            duration(&k.ReplicaLag),
		"local_size":             integer(&k.LocalSize),
		"local_bytes":            integer(&k.LocalBytes),
		"local_ttl":              duration(&k.LocalTTL),
	}, "origin", "query", "ttl")
	// The query decides the shape of a value, so gateways with different queries, as
	// in a rolling deployment, must not serve each other's.
	k.Version = fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%d %t %s", jsonFormat, k.manyRows, k.query)))
	c.caches = append(c.caches, k)
}

func (k *cacheConfig) readFilter(s setting) {
	k.Filter = new(levee.Filter[string])
	s.fields(map[string]reader{
		"query":               text(&k.keysQuery),
		"expected":            integer(&k.Filter.Expected),
		"false_positive_rate": number(&k.Filter.FalsePositiveRate),
		"rebuild_every":       duration(&k.Filter.RebuildEvery),
	}, "query")
}

func wholeKeyPattern(pattern string) (*regexp.Regexp, error) {
	var re *regexp.Regexp
	_, err := regexp.Compile(pattern) // alone first, or a)(b would pass
	if err == nil {
		re, err = regexp.Compile(`^(?:` + pattern + `)$`)
	}
	if wrong, ok := errors.AsType[*syntax.Error](err); ok {
		return nil, fmt.Errorf("is not a regular expression: %s", wrong.Code)
	}
	return re, err
}

const (
	maxKeyBytes = 1024   // the library's limit
	maxPins     = 10_000 // likewise
)

// validKey also refuses what some database would answer with an error.
func (k *cacheConfig) validKey(key string) bool {
	return key != "" && len(key) <= maxKeyBytes && utf8.ValidString(key) && !strings.ContainsFunc(key, unicode.IsControl) &&
		(k.pattern == nil || k.pattern.MatchString(key))
}

// crossCheck finds the settings that do not fit each other.
func (c *config) crossCheck() {
	var origins []string
	for _, o := range c.origins {
		origins = append(origins, o.Name)
		if o.FleetMaxLoads > 0 && c.redisURL == "" {
			c.src.report(o.path+".fleet_max_loads", "needs a redis section; for one process, use max_loads")
		}
	}
	for _, k := range c.caches {
		if !slices.Contains(origins, k.origin) {
			c.src.report(k.path+".origin", "names no origin; choose from %s", strings.Join(origins, ", "))
		}
		if len(k.pins) > maxPins {
			c.src.report(k.path+".pins", "has more than %d keys", maxPins)
		}
		for i, key := range k.pins {
			if !k.validKey(key) {
				c.src.report(k.path+".pins."+strconv.Itoa(i), "is not a valid key of this cache")
			}
		}
	}
}

package gateway

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/dashboard"
)

// A config is a file that has been read. docs/serve.md describes its keys.
type config struct {
	src       *source
	dir       string // where relative paths start
	tokens    tokens
	tls       *tlsFiles // nil for plain HTTP
	dashboard dashboard.Config
	redisURL  string
	store     levee.StoreConfig
	origins   []*originConfig
	caches    []*cacheConfig

	loadsNothing bool // see readSections
}

type originConfig struct {
	levee.OriginConfig
	patience time.Duration // in place of permitPatience, for tests
	path     string
	url      string
	follow   followConfig
}

// readConfig fails only if the file is not YAML. Other mistakes are in src.
func readConfig(file string) (*config, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return parseConfig(file, data, os.LookupEnv)
}

// readSections is for a command that loads nothing, so a cache needs no query and no TTL. A variable
// may be missing unless it is in one of the sections that are named.
func readSections(file string, sections ...string) (*config, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	c := &config{loadsNothing: true}
	if err := c.read(file, data, os.LookupEnv); err != nil {
		return nil, err
	}
	c.src.mistakes = slices.DeleteFunc(c.src.mistakes, func(m mistake) bool {
		section, _, _ := strings.Cut(m.path, ".")
		return m.unset && !slices.Contains(sections, section)
	})
	return c, nil
}

func parseConfig(file string, data []byte, lookupEnv func(string) (string, bool)) (*config, error) {
	c := new(config)
	if err := c.read(file, data, lookupEnv); err != nil {
		return nil, err
	}
	c.whileValid(c.crossCheck)
	return c, nil
}

// whileValid takes steps until there is a mistake, as the later ones would only repeat it.
func (c *config) whileValid(steps ...func()) {
	for _, step := range steps {
		if len(c.src.mistakes) == 0 {
			step()
		}
	}
}

func (c *config) read(file string, data []byte, lookupEnv func(string) (string, bool)) error {
	src := &source{name: file, lookupEnv: lookupEnv, lines: map[string]int{}, secrets: map[string]string{}}
	root, err := src.document(data)
	if err != nil {
		return err
	}
	c.src, c.dir = src, filepath.Dir(file)
	setting{src: src, node: root}.fields(map[string]reader{
		"token":      text(&c.tokens.full),
		"read_token": text(&c.tokens.read),
		"tls":        c.readTLS,
		"redis":      c.readRedis,
		"origins":    named(c.readOrigin),
		"caches":     named(c.readCache),
		"dashboard":  c.readDashboard,
	}, "origins", "caches")
	return nil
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

func (c *config) readTLS(s setting) {
	c.tls = &tlsFiles{rereadEvery: 10 * time.Second}
	s.fields(map[string]reader{"cert_file": text(&c.tls.cert), "key_file": text(&c.tls.key)}, "cert_file", "key_file")
}

func (c *config) readDashboard(s setting) {
	s.fields(map[string]reader{"title": text(&c.dashboard.Title), "hide_keys": boolean(&c.dashboard.HideKeys)})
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
	readers := map[string]reader{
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
	}
	maps.Copy(readers, o.follow.readers())
	s.fields(readers, "url")
	c.origins = append(c.origins, o)
}

// crossCheck finds the settings that do not fit each other.
func (c *config) crossCheck() {
	var origins []string
	for _, o := range c.origins {
		origins = append(origins, o.Name)
		if o.FleetMaxLoads > 0 && c.redisURL == "" && !c.loadsNothing {
			c.src.report(o.path+".fleet_max_loads", "needs a redis section; for one process, use max_loads")
		}
		c.crossCheckFollowing(o)
	}
	for _, k := range c.caches {
		if !slices.Contains(origins, k.origin) {
			c.src.report(k.path+".origin", "names no origin; choose from %s", strings.Join(origins, ", "))
		}
		k.crossCheck()
	}
}

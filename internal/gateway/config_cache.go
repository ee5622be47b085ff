package gateway

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strconv"

	"go.yaml.in/yaml/v4"

	"github.com/levee/levee"
)

// A cacheConfig is one entry of caches.
type cacheConfig struct {
	levee.Config[string, value]
	src       *source
	path      string
	origin    string
	key       keyForm
	pattern   *regexp.Regexp // of a key that has no declared parts
	query     string
	batchText string
	batch     *batchQuery // nil without batch_query
	manyRows  bool
	emptyOK   bool
	tags      []tagTemplate
	keysQuery string
	pins      []string
	warmHot   bool
	rules     []*ruleConfig
	speller   speller
}

func (k *cacheConfig) report(setting, format string, args ...any) {
	k.src.report(k.path+"."+setting, format, args...)
}

func (c *config) readCache(name string, s setting) {
	k := &cacheConfig{src: c.src, path: s.path}
	k.Name = name
	required := []string{"origin", "query", "ttl"}
	if c.loadsNothing {
		required = nil
	}
	s.fields(map[string]reader{
		"origin":                 text(&k.origin),
		"key":                    items(k.readKeyPart),
		"query":                  text(&k.query),
		"batch_query":            text(&k.batchText),
		"empty":                  either(&k.emptyOK, "not_found", "ok"),
		"tags":                   items(k.readTag),
		"invalidate_on":          items(k.readRule),
		"rows":                   either(&k.manyRows, "one", "many"),
		"key_pattern":            scalar(&k.pattern, wholeKeyPattern),
		"filter":                 k.readFilter,
		"pins":                   list(&k.pins),
		"warm_hot":               boolean(&k.warmHot),
		"audit":                  number(&k.Audit),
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
	}, required...)
	if !k.key.declared {
		k.key.parts = []keyPart{{pattern: k.pattern}}
	}
	k.Version = k.version()
	c.caches = append(c.caches, k)
}

// version is a digest of all that decides a value or its tags. Gateways that differ in that, as
// in a rolling deployment, must not serve each other's values. A setting that is absent adds
// nothing, so that a release which knows more settings still shares the values.
func (k *cacheConfig) version() string {
	text := fmt.Appendf(nil, "%d %t %s", jsonFormat, k.manyRows, k.query)
	for _, p := range k.key.parts {
		if k.key.declared {
			text = fmt.Appendf(text, "\x00key %q %t", p.name, p.integer)
		}
	}
	for _, t := range k.tags {
		text = fmt.Appendf(text, "\x00tag %q", t.Text)
	}
	if k.batchText != "" {
		text = fmt.Appendf(text, "\x00batch %q", k.batchText)
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}

var partName = regexp.MustCompile(`^[\pL_][\pL\pN_]*$`)

// readKeyPart takes a name, or a mapping that has one.
func (k *cacheConfig) readKeyPart(s setting) {
	var p keyPart
	readName := scalar(&p.name, func(name string) (string, error) {
		switch {
		case !partName.MatchString(name):
			return "", errors.New("is not a name of letters, digits and _")
		case k.key.index(name) >= 0:
			return "", errors.New("is in key twice")
		}
		return name, nil
	})
	if s.node.Kind == yaml.MappingNode {
		s.fields(map[string]reader{
			"name":      readName,
			"type":      either(&p.integer, "text", "integer"),
			"fold_case": boolean(&p.foldCase),
			"pattern":   scalar(&p.pattern, wholeKeyPattern),
		}, "name")
	} else {
		readName(s)
	}
	k.key.parts, k.key.declared = append(k.key.parts, p), true
}

func (k *cacheConfig) readTag(s setting) {
	var t tagTemplate
	scalar(&t, parseTagTemplate)(s)
	k.tags = append(k.tags, t)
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

const maxPins = 10_000 // the library's limit

// crossCheck finds the settings that do not fit each other, and turns the pins into keys.
func (k *cacheConfig) crossCheck() {
	if k.key.declared && k.pattern != nil {
		k.report("key_pattern", "cannot be set beside key; give each part its own, as in {name: slug, pattern: '[a-z]+'}")
	}
	if k.emptyOK && !k.manyRows {
		k.report("empty", "can be ok only with rows: many")
	}
	if k.batchText != "" {
		var ok bool
		switch k.batch, ok = parseBatchQuery(k.batchText); {
		case !k.key.declared:
			k.report("batch_query", "needs key, which names the columns that say whose each row is, as in key: [id]")
		case !ok || k.batch.array && len(k.key.parts) > 1:
			k.report("batch_query", "must have IN (?), or on PostgreSQL IN ($1), exactly once; the keys go there")
		}
	}
	if len(k.pins) > maxPins {
		k.report("pins", "has more than %d keys", maxPins)
	}
	for i, spelling := range k.pins {
		if k.pins[i] = k.key.named(spelling); !k.key.valid(k.pins[i]) {
			k.report("pins."+strconv.Itoa(i), "is not a valid key of this cache")
		}
	}
}

package gateway

// This file has the settings of following: follow in an origin, and invalidate_on in a cache.

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/levee/levee/internal/feed"
	"github.com/levee/levee/internal/template"
)

// A followConfig is an origin's part of them.
type followConfig struct {
	on         bool
	fromLog    bool
	url        string // in place of the origin's
	noTriggers bool
	pollEvery  time.Duration
}

func (f *followConfig) readers() map[string]reader {
	return map[string]reader{
		"follow": func(s setting) {
			f.on = true
			either(&f.fromLog, "outbox", "log")(s)
		},
		"follow_url":      address(&f.url),
		"outbox_triggers": either(&f.noTriggers, "true", "false"),
		"outbox_poll":     duration(&f.pollEvery),
	}
}

// A ruleConfig is one entry of invalidate_on. With neither a key nor a tag, it is for the whole cache.
type ruleConfig struct {
	path  string
	table string
	key   []template.Template // one for each part of the cache's key
	tag   *tagTemplate

	keyText string
	types   map[string]feed.Column // of its columns, once the database has been asked
}

func (k *cacheConfig) readRule(s setting) {
	r := &ruleConfig{path: s.path}
	s.fields(map[string]reader{
		"table": text(&r.table),
		"key":   quotedTemplate(text(&r.keyText)),
		"tag": quotedTemplate(func(s setting) {
			r.tag = new(tagTemplate)
			scalar(r.tag, parseTagTemplate)(s)
		}),
	}, "table")
	k.rules = append(k.rules, r)
}

// quotedTemplate explains the mistake of writing {id} without quotes, which YAML takes for a mapping.
func quotedTemplate(read reader) reader {
	return func(s setting) {
		if len(s.node.Content) > 0 {
			s.report("must be text in quotes, such as '{id}'")
			return
		}
		read(s)
	}
}

func (r *ruleConfig) columns() (names []string) {
	for _, part := range r.key {
		names = append(names, part.Names...)
	}
	if r.tag != nil {
		names = append(names, r.tag.Names...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// version has all that decides the rule's keys or tags, beside its table and columns.
func (r *ruleConfig) version(form *keyForm) string {
	if r.tag != nil {
		return r.tag.Text
	}
	text := r.keyText
	for _, p := range form.parts {
		text += fmt.Sprintf(" %t %t", p.integer, p.foldCase)
	}
	return text
}

// parseKey reads the rule's key, which has its parts between slashes, as a path has.
func (r *ruleConfig) parseKey(form *keyForm) error {
	texts := []string{r.keyText}
	if len(form.parts) > 1 {
		texts = strings.Split(r.keyText, "/")
	}
	if len(texts) != len(form.parts) {
		return errors.New("must have the " + strconv.Itoa(len(form.parts)) + " parts of the cache's key between slashes, as in '{tenant_id}/{id}'")
	}
	for _, text := range texts {
		part, ok := template.Parse(text)
		if !ok {
			return errors.New("is not a key such as '{id}', with the name of a column in braces")
		}
		r.key = append(r.key, part)
	}
	return nil
}

// crossCheckFollowing finds the settings of following that do not fit each other.
func (c *config) crossCheckFollowing(o *originConfig) {
	caches := c.followedCaches(o)
	for _, k := range caches {
		if !o.follow.on {
			k.report("invalidate_on", "needs follow: log or follow: outbox in the origin %s", o.Name)
		}
		for _, r := range k.rules {
			if r.keyText != "" && r.tag != nil {
				c.src.report(r.path, "has both key and tag; give each an entry of its own")
			} else if r.keyText != "" {
				if err := r.parseKey(&k.key); err != nil {
					c.src.report(r.path+".key", "%v", err)
				}
			}
		}
	}
	if o.follow.on && caches == nil {
		c.src.report(o.path+".follow", "has nothing to do, as no cache of this origin has invalidate_on")
	}
	needs := func(name, what string, has bool) {
		if path := o.path + "." + name; c.src.lines[path] != 0 && !has {
			c.src.report(path, "has no use without %s", what)
		}
	}
	needs("follow_url", "follow", o.follow.on)
	needs("outbox_triggers", "follow: outbox", o.follow.on && !o.follow.fromLog)
	needs("outbox_poll", "follow: outbox", o.follow.on && !o.follow.fromLog)
	if every := o.follow.pollEvery; every != 0 && (every < time.Millisecond || every > time.Second) {
		c.src.report(o.path+".outbox_poll", "must be from 1ms to 1s")
	}
}

func (c *config) followedCaches(o *originConfig) (caches []*cacheConfig) {
	for _, k := range c.caches {
		if k.origin == o.Name && k.rules != nil {
			caches = append(caches, k)
		}
	}
	return caches
}

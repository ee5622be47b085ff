package gateway

// This file turns the settings of following into a follower for each origin.

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
	"github.com/levee/levee/internal/feed"
	"github.com/levee/levee/internal/template"
)

// followCheckTimeout bounds the checks of one origin at start.
const followCheckTimeout = 30 * time.Second

// A following is one origin that is followed.
type following struct {
	*originConfig
	src    *source
	caches []*cacheConfig
	source follow.Source
	pool   *sql.DB // of an outbox
	speller

	follower *follow.Follower // nil until it has started
}

// newFollowings reports its errors to the config's source. It makes no connection.
func newFollowings(cfg *config) (all []*following) {
	for _, o := range cfg.origins {
		if !o.follow.on {
			continue
		}
		f, setting := &following{originConfig: o, src: cfg.src, caches: cfg.followedCaches(o)}, ".follow_url"
		if o.follow.url == "" {
			setting = ".url"
		}
		d, err := newDialect(cmp.Or(o.follow.url, o.url), cfg.dir)
		if err == nil {
			setting = ".follow"
			f.source, f.pool, err = d.follow(o.follow)
		}
		if err != nil {
			cfg.src.report(o.path+setting, "%s", cfg.src.redact(err.Error()))
			continue
		}
		if f.pool != nil { // one that stands by keeps no connection
			f.pool.SetConnMaxIdleTime(2 * time.Second)
		}
		readers, _ := newDialect(o.url, cfg.dir) // its error is reported where it is opened
		m, isMySQL := readers.(mysqlDialect)
		f.speller = speller{mysql: isMySQL, utc: m.utc}
		for _, k := range f.caches {
			k.speller = f.speller
		}
		all = append(all, f)
	}
	return all
}

// report notes an error, which has a line for each problem.
func (f *following) report(err error) {
	if err != nil {
		lines := strings.Split(strings.ReplaceAll(f.src.redact(err.Error()), "follow: ", ""), "\n")
		f.src.report(f.path+".follow", "%s", strings.Join(lines, "\n  "))
	}
}

// learnColumns asks the database for the type of each column that a rule names.
func (f *following) learnColumns(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, followCheckTimeout)
	defer cancel()
	var rules []*ruleConfig
	var wants []feed.Want
	for _, k := range f.caches {
		for _, r := range k.rules {
			rules, wants = append(rules, r), append(wants, feed.Want{Table: r.table, Columns: r.columns()})
		}
	}
	conn, err := f.source.Connect(ctx, f.Name, wants)
	if err != nil {
		return fmt.Errorf("cannot connect: %w", err)
	}
	defer conn.Close()
	d, err := conn.Describe(ctx) // the follower's own check reports the problems
	if err != nil {
		return fmt.Errorf("cannot check the database: %w", err)
	}
	for i, r := range rules {
		r.types = d.Tables[i].Columns
		for name, column := range r.types {
			if column.Type == feed.Instant && f.mysql && !f.utc {
				f.src.report(r.path, "{%s} is a TIMESTAMP, which can be followed only if the origin's URL sets no time_zone", name)
			}
		}
	}
	return nil
}

// A target is what the rules of one cache invalidate.
type target struct {
	keys follow.Cache[string]
	tags follow.Tagged
}

// nowhere is the target of a follower that only checks.
type nowhere string

func (n nowhere) Name() string                                  { return string(n) }
func (nowhere) Invalidate(context.Context, ...string) error     { return errors.ErrUnsupported }
func (nowhere) InvalidateAll(context.Context) error             { return errors.ErrUnsupported }
func (nowhere) InvalidateTags(context.Context, ...string) error { return errors.ErrUnsupported }

func toNowhere(k *cacheConfig) target { return target{nowhere(k.Name), nowhere(k.Name)} }

func (f *following) config(store *levee.Store, log *slog.Logger, targetOf func(*cacheConfig) target) follow.Config {
	cfg := follow.Config{Name: f.Name, Store: store, Source: f.source, Logger: log}
	for _, k := range f.caches {
		to := targetOf(k)
		for _, r := range k.rules {
			cfg.Rules = append(cfg.Rules, f.rule(k, r, to).WithVersion(r.version(&k.key)))
		}
	}
	return cfg
}

func (f *following) rule(k *cacheConfig, r *ruleConfig, to target) follow.Rule {
	fill := func(t template.Template, row follow.Row) []string {
		return t.Fill(func(name string) []string {
			if value, notNull := row[name]; notNull {
				return f.spellings(value, r.types[name])
			}
			return nil
		})
	}
	switch {
	case r.tag != nil:
		return follow.TagsFunc(to.tags, r.table, r.columns(), func(row follow.Row) ([]string, error) { return fill(r.tag.Template, row), nil })
	case r.key == nil:
		return follow.All(to.keys, r.table)
	}
	return follow.KeysFunc(to.keys, r.table, r.columns(), func(row follow.Row) (keys []string, _ error) {
		choices := make([][]string, len(r.key))
		for i, part := range r.key {
			choices[i] = fill(part, row)
		}
		k.key.visitKeys(choices, nil, func(key string) { keys = append(keys, key) })
		return keys, nil
	})
}

func (f *following) start(ctx context.Context, store *levee.Store, log *slog.Logger, targetOf func(*cacheConfig) target) (err error) {
	ctx, cancel := context.WithTimeout(ctx, followCheckTimeout)
	defer cancel()
	f.follower, err = follow.Start(ctx, f.config(store, log, targetOf))
	return err
}

// advise logs what the rules may leave stale in the caches of a gateway.
func (f *following) advise(log *slog.Logger) {
	for _, k := range f.caches {
		if k.Filter != nil && !slices.ContainsFunc(k.rules, func(r *ruleConfig) bool { return r.tag == nil }) {
			log.Warn("levee: a tag does not tell a filter of a new row; add a key to invalidate_on", "cache", k.Name)
		}
		if k.tags == nil && slices.ContainsFunc(k.rules, func(r *ruleConfig) bool { return r.tag != nil }) {
			log.Warn("levee: invalidate_on has a tag, and this cache gives its entries none; add tags", "cache", k.Name)
		}
		for i, part := range k.key.parts {
			if columns := k.columnsOf(i); !part.foldCase && slices.ContainsFunc(columns, func(c feed.Column) bool { return c.IgnoresCase }) {
				log.Warn("levee: the key's column ignores case, and a change reaches only the row's own spelling and those in upper and lower case; "+
					"set fold_case for that part of key", "cache", k.Name, "column", columns[0].Name)
			}
		}
	}
}

func (f *following) close() {
	if f.follower != nil {
		_ = f.follower.Close() // it has no error to give
	}
	if f.pool != nil {
		_ = f.pool.Close() // a row that was not deleted is followed again
	}
}

// eachFollowing takes one step for each origin that is followed, and reports what fails.
func (g *gateway) eachFollowing(ctx context.Context, step func(*following, context.Context) error) {
	for _, f := range g.followings {
		if d := g.databases[f.Name]; d != nil {
			f.report(d.besideLoads(ctx, func() error { return step(f, ctx) }))
		} else {
			f.report(step(f, ctx))
		}
	}
}

func (g *gateway) startFollower(ctx context.Context, f *following) error {
	return f.start(ctx, g.store, g.log, func(k *cacheConfig) target { return target{g.caches[k.Name], g.caches[k.Name]} })
}

// tryFollower makes the checks of startFollower, and a running fleet does not notice it.
func (g *gateway) tryFollower(ctx context.Context, f *following) error {
	ctx, cancel := context.WithTimeout(ctx, followCheckTimeout)
	defer cancel()
	return follow.Check(ctx, f.config(nil, g.log, toNowhere))
}

package follow

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/feed"
	"github.com/levee/levee/internal/inside"
)

// Config sets up a [Follower].
type Config struct {
	// Name is the same in every process that runs this follower, and they have the same rules.
	// What the follower needs in the database is named after it, so no other fleet may use it there.
	Name string
	// Store is that of the rules' caches. It keeps the checkpoint, and chooses the active process.
	// Without one, this process is the only follower, and invalidates everything as it starts.
	Store *levee.Store
	// Source is how the changes are read.
	Source Source
	// Rules are applied in order, with keys before tags. So list a cache before one that is built on it.
	Rules []Rule
	// Logger is slog.Default() by default.
	Logger *slog.Logger
}

// A Source comes from package outbox, pglog or binlog.
type Source interface{ feed.Source }

const maxNameLen = 200

// A plan is a Config that has been checked.
type plan struct {
	name   string
	source Source
	log    *slog.Logger
	rules  []Rule      // in the order in which they are applied
	wants  []feed.Want // one for each table
	// rulesOf lists the rules of each table, by their places in rules and wants.
	rulesOf [][]int
}

func newPlan(cfg Config) (*plan, error) {
	var wrong []error
	if cfg.Name == "" || len(cfg.Name) > maxNameLen {
		wrong = append(wrong, fmt.Errorf("follow: Config.Name is required, and has at most %d bytes", maxNameLen))
	}
	if cfg.Source == nil {
		wrong = append(wrong, errors.New("follow: Config.Source is required"))
	}
	if len(cfg.Rules) == 0 {
		wrong = append(wrong, errors.New("follow: Config.Rules is empty"))
	}
	var keyRules, tagRules []Rule
	for i, r := range cfg.Rules {
		switch {
		case r.err != nil:
			wrong = append(wrong, fmt.Errorf("follow: Config.Rules[%d] %w", i, r.err))
		case r.table == "":
			wrong = append(wrong, fmt.Errorf("follow: Config.Rules[%d] names no table", i))
		case !r.isTags:
			keyRules = append(keyRules, r)
		case cfg.Store != nil:
			r.cache, r.clear = "", inside.OfStore(cfg.Store).Link.Tags().InvalidateAll
			tagRules = append(tagRules, r)
		case r.clear == nil:
			wrong = append(wrong, fmt.Errorf("follow: Config.Rules[%d] is for the tags of a Store, and Config.Store is not set", i))
		default:
			tagRules = append(tagRules, r)
		}
	}
	if wrong != nil {
		return nil, errors.Join(wrong...)
	}

	// A filter must have a new row's key before a value that is built on that row is loaded again.
	p := &plan{
		name: cfg.Name, source: cfg.Source, rules: slices.Concat(keyRules, tagRules),
		log: cmp.Or(cfg.Logger, slog.Default()).With("follower", cfg.Name),
	}
	for i, r := range p.rules {
		table := slices.IndexFunc(p.wants, func(w feed.Want) bool { return w.Table == r.table })
		if table < 0 {
			table, p.wants, p.rulesOf = len(p.wants), append(p.wants, feed.Want{Table: r.table}), append(p.rulesOf, nil)
		}
		columns := slices.Concat(p.wants[table].Columns, r.columns)
		slices.Sort(columns)
		p.wants[table].Columns, p.rulesOf[table] = slices.Compact(columns), append(p.rulesOf[table], i)
	}
	return p, nil
}

func (p *plan) ruleIDs() []string {
	ids := make([]string, len(p.rules))
	for i, r := range p.rules {
		ids[i] = r.id
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// versions gives the version of each rule's table, by the rule's id.
func (p *plan) versions(d feed.Description) map[string]string {
	versions := make(map[string]string, len(p.rules))
	for table, rules := range p.rulesOf {
		for _, i := range rules {
			versions[p.rules[i].id] = d.Tables[table].Version
		}
	}
	return versions
}

package follow

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/levee/levee/internal/feed"
)

// Check returns an error that names each setting, right and definition in the database that would
// keep a follower from starting, with its remedy. It changes nothing, and does not use Redis.
func Check(ctx context.Context, cfg Config) error {
	p, err := newPlan(cfg)
	if err != nil {
		return err
	}
	return p.check(ctx)
}

func (p *plan) check(ctx context.Context) error {
	d, err := p.describe(ctx)
	if err != nil {
		return err
	}
	if err := problemsOf(d, feed.Tolerated); err != nil {
		return err
	}
	for _, problem := range d.Problems {
		p.log.Warn("levee: " + problem.Text)
	}
	for table, rules := range p.rulesOf {
		for _, i := range rules {
			p.warnOfCase(p.rules[i], d.Tables[table])
		}
	}
	return nil
}

func (p *plan) warnOfCase(r Rule, table feed.Table) {
	for _, name := range r.columns {
		if r.asSpelled && table.Columns[name].IgnoresCase {
			p.log.Warn("levee: this column ignores case, and only the row's own spelling is invalidated; "+
				"if readers use others, put keys in lower case before you read them, and follow with KeysFunc",
				"table", r.table, "column", name)
		}
	}
}

func (p *plan) describe(ctx context.Context) (feed.Description, error) {
	conn, err := p.source.Connect(ctx, p.name, p.wants)
	if err != nil {
		return feed.Description{}, fmt.Errorf("follow: cannot connect: %w", err)
	}
	defer conn.Close()
	d, err := conn.Describe(ctx)
	if err != nil {
		return d, fmt.Errorf("follow: cannot check the database: %w", err)
	}
	return d, nil
}

// problemsOf joins the problems that are at least so severe.
func problemsOf(d feed.Description, least feed.Severity) error {
	var all []error
	for _, problem := range d.Problems {
		if problem.Severity >= least {
			all = append(all, errors.New("follow: "+problem.Text))
		}
	}
	return errors.Join(all...)
}

// A Script is what an administrator must run before a follower can start.
type Script struct {
	// Statements are to be run one at a time, in order.
	Statements []string
	// Notes say what is wrong now. Some of that takes more than SQL, such as a restart.
	Notes []string

	needsDelimiter bool
}

// Setup returns the script for the database as it is now. It changes nothing, and does not use Redis.
func Setup(ctx context.Context, cfg Config) (Script, error) {
	p, err := newPlan(cfg)
	if err != nil {
		return Script{}, err
	}
	d, err := p.describe(ctx)
	if err != nil {
		return Script{}, err
	}
	script := Script{Statements: d.Setup, needsDelimiter: d.NeedsDelimiter}
	var wrong []error
	for _, problem := range d.Problems {
		if problem.InRules {
			wrong = append(wrong, errors.New("follow: "+problem.Text))
		}
		note, _, _ := strings.Cut(problem.Text, "; run ")
		script.Notes = append(script.Notes, note)
	}
	if wrong != nil {
		return Script{}, errors.Join(wrong...)
	}
	return script, nil
}

// String returns the script as the database's own client reads it, with the notes as comments.
func (s Script) String() string {
	var text strings.Builder
	for _, note := range s.Notes {
		fmt.Fprintf(&text, "-- %s\n", strings.Join(strings.Fields(note), " ")) // a name may have a line break
	}
	for _, statement := range s.Statements {
		if s.needsDelimiter && strings.Contains(statement, ";") {
			fmt.Fprintf(&text, "DELIMITER ;;\n%s;;\nDELIMITER ;\n", statement)
		} else {
			fmt.Fprintf(&text, "%s;\n", statement)
		}
	}
	return text.String()
}

package drill

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/drill/orders"
	"github.com/levee/levee/internal/secreturl"
)

const maxProcs = 64

// DefaultSlow is the round trip of a slow Redis if none is named. It is a little over
// half of the time that a call may take: one round trip succeeds, and two in a row do not.
const DefaultSlow = 135 * time.Millisecond

// Options mirror the flags of the drill command, which their errors name.
type Options struct {
	Scenarios  []string // none: all
	Strategies []string // none: all
	Shape

	Real     bool // start real servers for what has no URL
	RedisURL string
	DBURL    string

	// Worker is the command line of a program that calls Work.
	Worker []string
}

// Shape is the size and kind of the trouble.
type Shape struct {
	Rows    int
	Procs   int
	Callers int  // in a burst
	Absent  int  // reads of users who do not exist
	Rate    int  // reads a second in steady traffic
	Budget  int  // levee's FleetMaxLoads, and the connection limit of a database that the drill starts
	Freeze  bool // Redis hangs instead of dying

	// Slow, if set, is the time that Redis adds to each round trip instead of dying.
	Slow *time.Duration
}

func (o Options) validate() error {
	for _, flag := range []struct {
		name       string
		value, max int
	}{
		{"rows", o.Rows, 100_000_000},
		{"procs", o.Procs, maxProcs},
		{"callers", o.Callers, 100_000},
		{"absent", o.Absent, 100_000},
		{"rate", o.Rate, 100_000},
		{"budget", o.Budget, 100},
	} {
		if err := checkRange(flag.name, flag.value, flag.max); err != nil {
			return err
		}
	}
	if err := o.checkSlow(); err != nil {
		return err
	}
	if slices.Contains(o.Scenarios, crowd.name) && !o.fitsCrowd() {
		return fmt.Errorf("--budget is %d, and must be below %d for crowd, which needs more processes than that", o.Budget, maxProcs)
	}
	if err := checkNames("scenario", o.Scenarios, ScenarioNames()); err != nil {
		return err
	}
	if err := checkNames("strategy", o.Strategies, strategyNames(o.scenarios())); err != nil {
		return err
	}
	if err := checkRedisURL(o.RedisURL); err != nil {
		return fmt.Errorf("--redis: %w", err)
	}
	if err := checkDBURL(o.DBURL); err != nil {
		return fmt.Errorf("--db: %w", err)
	}
	return nil
}

// fitsCrowd reports whether the drill may start more processes than the budget.
func (o Options) fitsCrowd() bool { return o.Budget < maxProcs }

func (o Options) checkSlow() error {
	if o.Slow == nil {
		return nil
	}
	// The flag's value is optional, so a duration after a space arrives as a scenario.
	for _, name := range o.Scenarios {
		if _, err := time.ParseDuration(name); err == nil {
			return fmt.Errorf("--slow takes its round trip after an equals sign: write --slow=%s", name)
		}
	}
	switch longest := outageSpan.To - outageSpan.From; {
	case o.Freeze:
		return errors.New("--slow and --freeze each choose what happens to Redis in outage: give only one")
	case *o.Slow < time.Millisecond || *o.Slow > longest:
		return fmt.Errorf("--slow is %v, and must be from 1ms to %v, the length of the outage", *o.Slow, longest)
	case !chosen(o.Scenarios, outage.name):
		return errors.New("--slow applies only to the scenario outage, which is not among those named")
	}
	return nil
}

func checkRange(flag string, value, most int) error {
	if value < 1 || value > most {
		return fmt.Errorf("--%s is %d, and must be from 1 to %d", flag, value, most)
	}
	return nil
}

func checkNames(kind string, given, known []string) error {
	for _, name := range given {
		if slices.Contains(known, name) {
			continue
		}
		if strings.ContainsAny(name, ":@") {
			return fmt.Errorf("an address is no %s: put it after --redis or --db", kind)
		}
		return fmt.Errorf("unknown %s %q: choose from %s", kind, name, strings.Join(known, ", "))
	}
	return nil
}

func checkRedisURL(raw string) error {
	if raw == "" {
		return nil
	}
	if !strings.HasPrefix(raw, "redis://") && !strings.HasPrefix(raw, "rediss://") {
		return errors.New("the URL must start with redis:// or rediss://, and name a single server")
	}
	if err := secreturl.Check(raw); err != nil {
		return err
	}
	if _, err := url.Parse(raw); err != nil {
		return secreturl.ErrMalformed
	}
	if _, err := redis.ParseURL(raw); err != nil {
		return errors.New("the URL's database number or one of its parameters is wrong")
	}
	return nil
}

func checkDBURL(raw string) error {
	if raw == "" {
		return nil
	}
	if err := secreturl.Check(raw); err != nil {
		return err
	}
	client, err := orders.Table{Source: orders.Source{URL: raw}}.Open()
	if err != nil {
		return err
	}
	return client.Close()
}

func (o Options) scenarios() []*scenario {
	return slices.DeleteFunc(slices.Clone(scenarios), func(sc *scenario) bool { return !chosen(o.Scenarios, sc.name) })
}

func (o Options) strategies(sc *scenario) []strategy {
	return slices.DeleteFunc(slices.Clone(sc.strategies), func(st strategy) bool { return !chosen(o.Strategies, st.name) })
}

func chosen(choice []string, name string) bool {
	return len(choice) == 0 || slices.Contains(choice, name)
}

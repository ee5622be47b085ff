package drill

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/levee/levee/internal/drill/orders"
)

// scenarios are in the order in which they are played. Each has its own file.
var scenarios = []*scenario{&stampede, &penetration, &avalanche, &outage, &race, &coldStart, &crowd, &outsideWrites}

// A scenario is one way in which a cache fails. Only play is measured.
type scenario struct {
	name       string
	story      func(Shape, orders.Table) string
	fault      func(Shape) Fault // on a clock that shows pause when play starts
	strategies []strategy
	ttl        time.Duration
	figures    []figure

	// indexed gives the scenario a small table of its own, on which a load is quick.
	indexed bool

	// pooled has loads wait for a connection instead of being refused one. It is for
	// comparing counts of loads, which refusals would cut short by opening breakers.
	pooled bool

	// crowded gives the scenario more processes than the budget, whatever Shape.Procs is.
	crowded bool

	// followed gives the scenario a table to itself, as a follower may put triggers on it.
	followed bool

	// checksWrites gives the workers markers, so that they can wait to hear of a write before they check it.
	checksWrites bool

	// hold is how long a load keeps its connection after the query, as a slow query would.
	hold time.Duration

	// history, if set, is run like prepare, by an earlier fleet that has the same
	// keys in Redis and has ended before the measured one starts.
	history []step

	// Every worker runs these. A step starts once all have ended the one before.
	prepare []step
	pause   time.Duration // between prepare and play
	play    func(ctx context.Context, w *worker, start time.Time)

	// direct, if set, is run by the director during play.
	direct func(ctx context.Context, s *stage, b brief, start time.Time) error

	// redisDown, if set, is when Redis is dead, frozen or slow during play.
	redisDown *span

	// audit, if set, names the keys to compare with the database after play.
	audit func(Shape) []string
}

type step func(context.Context, *worker) error

func (sc *scenario) steps(earlier bool) []step {
	if earlier {
		return sc.history
	}
	return sc.prepare
}

// shapeOf is the shape in which the scenario is played.
func (o Options) shapeOf(sc *scenario) Shape {
	shape := o.Shape
	if sc.crowded {
		shape.Procs = crowdSize(shape)
	}
	return shape
}

// A span is a stretch of time, counted from the start of play.
type span struct{ From, To time.Duration }

// ScenarioNames lists what Options.Scenarios may hold.
func ScenarioNames() []string {
	var names []string
	for _, sc := range scenarios {
		names = append(names, sc.name)
	}
	return names
}

// StrategyList has a line for each scenario, with the names of its strategies.
func StrategyList() string {
	var list strings.Builder
	for _, sc := range scenarios {
		fmt.Fprintf(&list, "  %-15s %s\n", sc.name, strings.Join(strategyNames([]*scenario{sc}), ", "))
	}
	return list.String()
}

func strategyNames(of []*scenario) []string {
	var names []string
	for _, sc := range of {
		for _, st := range sc.strategies {
			if !slices.Contains(names, st.name) {
				names = append(names, st.name)
			}
		}
	}
	return names
}

func lookUp(scenarioName, strategyName string) (*scenario, strategy, error) {
	for _, sc := range scenarios {
		for _, st := range sc.strategies {
			if sc.name == scenarioName && st.name == strategyName {
				return sc, st, nil
			}
		}
	}
	return nil, strategy{}, fmt.Errorf("no scenario %q with a strategy %q", scenarioName, strategyName)
}

package drill

import (
	"maps"
	"slices"
	"time"
)

// maxSteps is about as many steps as a chart of one strategy has room for.
const maxSteps = 120

// A Fault is when a scenario's trouble comes, on the clock of its timelines.
type Fault struct {
	Name     string
	From, To time.Duration // equal if it is a moment
}

// A Timeline is one trial in steps of equal length. All timelines of a result have
// the same Start, Step and number of Steps, so that they can share an axis.
type Timeline struct {
	Start time.Duration // of the first step, on the clock that the story uses
	Step  time.Duration
	Steps []Step

	TopKey      string // the key that was loaded most often
	TopKeyLoads int
}

// A Step has the figures of a Row for a short time. A request counts in the step in
// which it ended: by when they were due, all those of a burst would fall into one.
type Step struct {
	Requests int
	// No request is in more than one of these three. A spoiled one did not fail, but gave an
	// outdated total or was for a key that was left stale.
	Errors, Spoiled, StaleReads int

	PeakLoads int
	P50, P99  float64

	// These count from the start, as the harm lasts. A stale key counts from its first
	// request, since only the audit at the end can tell that it is stale.
	StaleKeys, HiddenRows int
}

func timelines(trials []samples, start time.Duration) []Timeline {
	var end time.Duration
	for _, s := range trials {
		for _, r := range s.Requests {
			end = max(end, r.To)
		}
		for _, l := range s.Loads {
			end = max(end, l.To)
		}
	}
	step := stepFor(end)
	lines := make([]Timeline, len(trials))
	for i, s := range trials {
		lines[i] = Timeline{Start: start, Step: step, Steps: cut(s, step, int(end/step)+1)}
		lines[i].TopKey, lines[i].TopKeyLoads = topKey(s.Loads)
	}
	return lines
}

// stepFor is the shortest round step that cuts length into at most maxSteps.
func stepFor(length time.Duration) time.Duration {
	for unit := time.Millisecond; ; unit *= 10 {
		for _, step := range []time.Duration{unit, 2 * unit, 5 * unit} {
			if length/step < maxSteps {
				return step
			}
		}
	}
}

func cut(s samples, step time.Duration, n int) []Step {
	index := func(t time.Duration) int { return int(max(t, 0) / step) }
	parts := make([]samples, n)
	for _, r := range s.Requests {
		part := &parts[index(r.To)]
		part.Requests = append(part.Requests, r)
	}
	// A load goes whole into each step that it touches. Spans that overlap each other
	// and all touch a step also overlap within it, so no peak leaks into another step.
	for _, l := range s.Loads {
		for i := index(l.From); i <= index(max(l.From, l.To-1)); i++ {
			parts[i].Loads = append(parts[i].Loads, l)
		}
	}
	steps := make([]Step, n)
	stale, hidden := map[string]bool{}, map[string]bool{}
	for i, part := range parts {
		row := summarize(part)
		steps[i] = Step{Requests: row.Requests, Errors: row.Errors, PeakLoads: row.PeakLoads, P50: row.P50, P99: row.P99}
		for _, r := range part.Requests {
			switch {
			case r.Error != "":
			case r.Outdated || s.staleKeys[r.Key]:
				steps[i].Spoiled++
			case r.Stale:
				steps[i].StaleReads++
			}
			if s.staleKeys[r.Key] {
				stale[r.Key] = true
			}
			if r.Hidden {
				hidden[r.Key] = true
			}
		}
		steps[i].StaleKeys, steps[i].HiddenRows = len(stale), len(hidden)
	}
	return steps
}

func topKey(loads []load) (key string, count int) {
	counts := map[string]int{}
	for _, l := range loads {
		if l.Key != "" {
			counts[l.Key]++
		}
	}
	for _, k := range slices.Sorted(maps.Keys(counts)) {
		if counts[k] > count {
			key, count = k, counts[k]
		}
	}
	return key, count
}

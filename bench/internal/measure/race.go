package measure

import (
	"context"
	"fmt"
	"time"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/report"
)

// An entrant is a contender that is ready to be timed.
type entrant struct {
	// turn also checks that the reads came from the intended tier.
	turn  func(length time.Duration) (sample, error)
	close func()
}

// A lane is one contender's figures, round by round.
type lane struct {
	contender.Contender
	nanos, rate, allocs, bytes report.Series
}

type lanes []*lane

// race gives each contender one turn in every round, so that a slow spell of the
// machine falls on both sides of a ratio. The order rotates.
func (l *Lab) race(ctx context.Context, field []contender.Contender, enter func(contender.Contender) (entrant, error)) (lanes, error) {
	var (
		results  lanes
		entrants []entrant
	)
	for _, c := range l.pick(field...) {
		e, err := enter(c)
		if e.close != nil {
			defer e.close()
		}
		if err == nil {
			// Untimed, to open connections, load scripts and grow stacks.
			_, err = e.turn(min(l.Length, 50*time.Millisecond))
		}
		if err != nil {
			return nil, blame(c.Name, err)
		}
		results, entrants = append(results, &lane{Contender: c}), append(entrants, e)
	}
	for round := range l.Rounds {
		for i := range entrants {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			next := (round + i) % len(entrants)
			s, err := entrants[next].turn(l.Length)
			if err != nil {
				return nil, blame(results[next].Name, err)
			}
			results[next].add(s)
		}
	}
	return results, nil
}

func (n *lane) add(s sample) {
	ops := float64(s.ops)
	n.nanos = append(n.nanos, float64(s.elapsed)/ops)
	n.rate = append(n.rate, ops/s.elapsed.Seconds())
	n.allocs = append(n.allocs, float64(s.allocs)/ops)
	n.bytes = append(n.bytes, float64(s.bytes)/ops)
}

// of returns an empty lane for a contender that did not run.
func (ls lanes) of(c contender.Contender) *lane {
	for _, n := range ls {
		if n.Name == c.Name {
			return n
		}
	}
	return new(lane)
}

// speedOver is levee's rate divided by that of c.
func (ls lanes) speedOver(c contender.Contender) report.Series {
	return ls.of(contender.Levee).rate.Over(ls.of(c).rate)
}

// judgeAgainstPeers takes the peer against which levee's median ratio is worst.
func (l *Lab) judgeAgainstPeers(work string, ls lanes, target report.Bound) {
	var (
		worst report.Series
		name  string
	)
	for _, n := range ls {
		if s := ls.speedOver(n.Contender); n.Peer && len(s) > 0 && (worst == nil || s.Median() < worst.Median()) {
			worst, name = s, n.Name
		}
	}
	l.judge(work, fmt.Sprintf("speed ÷ the best peer's (%s)", name), target, worst)
}

func (ls lanes) table(title, note, op string) *report.Table {
	t := &report.Table{Title: title, Note: note,
		Head: []string{"Contender", "ns a " + op, "Rate a second", "Allocations a " + op, "Bytes a " + op, "levee's speed ÷ this"}}
	for _, n := range ls {
		t.Add(n.Name, report.Number(n.nanos.Median()), report.Number(n.rate.Median()),
			report.Number(n.allocs.Median()), report.Number(n.bytes.Median()), ls.speedOver(n.Contender).String())
	}
	return t
}

package measure

import (
	"context"
	"fmt"
	"time"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/report"
)

// loneGap is the silence before each lone write. Writes that follow one another
// more closely may be gathered into one delivery, and so are not lone.
const loneGap = 20 * time.Millisecond

// loneWrite times a write to a quiet fleet. The contenders take turns write by
// write, so both pay alike for waking idle cores.
func (l *Lab) loneWrite(ctx context.Context) error {
	const title = "A lone write reaching another Store"
	contenders := l.pick(contender.Levee, contender.Publish)
	routes := make([]*route, len(contenders))
	for i, c := range contenders {
		r, err := l.openRoute(ctx, c)
		if err != nil {
			return blame(c.Name, err)
		}
		defer r.close()
		if _, err := r.time(0); err != nil { // loads the scripts
			return blame(c.Name, err)
		}
		routes[i] = r
	}
	micros := make(map[string]report.Series)
	for range l.LoneWrites {
		for i, c := range contenders {
			took, err := routes[i].time(loneGap)
			if err != nil {
				return blame(c.Name, err)
			}
			micros[c.Name] = append(micros[c.Name], took)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}

	t := report.Table{
		Title: title,
		Note: fmt.Sprintf("From the call of Invalidate until the other Store's local copy is gone, %s times, each after %v of silence.",
			report.Number(l.LoneWrites), loneGap),
		Head: []string{"Contender", "p50, µs", "p90, µs", "p99, µs"},
	}
	p50 := make(map[string]report.Series)
	for i, c := range contenders {
		if err := routes[i].prepare(); err != nil { // checks the last write as the others were
			return blame(c.Name, err)
		}
		s := micros[c.Name]
		p50[c.Name] = report.Series{s.Median()}
		t.Add(c.Name, report.Number(s.Median()), report.Number(s.Percentile(90)), report.Number(s.Percentile(99)))
	}
	t.Print(l.out)
	l.judge(title, "p50 ÷ a bare publish-to-receive", report.NoTarget, p50[contender.Levee.Name].Over(p50[contender.Publish.Name]))
	return nil
}

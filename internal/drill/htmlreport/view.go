package htmlreport

import (
	"html/template"
	"strings"

	"github.com/levee/levee/internal/drill"
	"github.com/levee/levee/internal/theme"
)

// A view is all that page.html shows.
type view struct {
	CSS      template.CSS
	Started  string
	Facts    []fact
	Warnings []string
	Sections []section
}

type fact struct{ Name, Text string }

// A section is one scenario.
type section struct {
	Name, Story, Sentence string
	Limit, Step           string
	Fault                 mark
	Times                 []tick
	Legend                []ending
	Columns               int
	Panels                []panel
}

// A panel is one strategy in one scenario.
type panel struct {
	drill.Row
	Cells       []drill.Cell
	Verdict     verdict
	Bar         []part
	BarFigure   string
	Charts      []chart
	ErrorShare  string
	TopKey      string
	TopKeyLoads string // empty if no key was loaded twice
}

func (p *Page) view() view {
	v := view{CSS: template.CSS(theme.CSS + pageCSS), Started: p.started.Format("2 January 2006, 15:04 MST")}
	for _, note := range p.notes {
		// The notes on the servers are a word, a colon and a text. The others are sentences.
		if name, text, ok := strings.Cut(note, ":"); ok && !strings.Contains(name, " ") {
			v.Facts = append(v.Facts, fact{name, strings.TrimSpace(text)})
		} else {
			v.Warnings = append(v.Warnings, note)
		}
	}
	for _, result := range p.results {
		v.Sections = append(v.Sections, sectionOf(result))
	}
	return v
}

func sectionOf(r drill.Result) section {
	axes := axesOf(r)
	s := section{
		Name:     r.Scenario,
		Story:    r.Story,
		Sentence: sentence(r),
		Limit:    limitName(r) + " " + number(r.Budget),
		Step:     duration(milliseconds(r.Timelines[0].Step)),
		Fault:    axes.time.mark(r.Fault),
		Times:    axes.time.ticks(),
		Legend:   legendOf(r),
		Columns:  columns(len(r.Rows)),
	}
	for i, row := range r.Rows {
		line := r.Timelines[i]
		p := panel{
			Row:        row,
			Cells:      row.Cells(),
			Verdict:    verdictOn(row, r),
			Bar:        barOf(row, line),
			BarFigure:  barFigure(row, line),
			Charts:     axes.charts(row, line),
			ErrorShare: number(row.TopErrorCount) + " of " + count(row.Errors, "error"),
		}
		for i := range p.Cells {
			p.Cells[i].Text = grouped(p.Cells[i].Text)
		}
		if line.TopKeyLoads > 1 {
			p.TopKey, p.TopKeyLoads = line.TopKey, count(line.TopKeyLoads, "time")
		}
		s.Panels = append(s.Panels, p)
	}
	return s
}

// columns fills the rows of panels evenly, with at most five in each.
func columns(panels int) int {
	rows := (panels + 4) / 5
	return (panels + rows - 1) / rows
}

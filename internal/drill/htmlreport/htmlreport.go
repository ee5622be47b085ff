// Package htmlreport writes a drill as one page that needs nothing else: its charts
// are SVG drawn here, and it has no script and fetches nothing.
package htmlreport

import (
	"bytes"
	_ "embed"
	"html/template"
	"time"

	"github.com/levee/levee/internal/drill"
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
)

// A Page is an Observer that keeps a run for Save, and passes all it hears on.
type Page struct {
	drill.Observer
	file    string
	started time.Time
	notes   []string
	results []drill.Result
}

// New checks that a page could be saved at path, so that a mistake costs no run.
// It changes nothing there.
func New(path string, next drill.Observer) (*Page, error) {
	file, err := checkTarget(path)
	if err != nil {
		return nil, cannotWrite(path, err)
	}
	return &Page{Observer: next, file: file, started: time.Now()}, nil
}

// Note keeps a fact for the top of the page.
func (p *Page) Note(text string) {
	p.notes = append(p.notes, text)
	p.Observer.Note(text)
}

// Finished keeps a scenario.
func (p *Page) Finished(result drill.Result) {
	p.results = append(p.results, result)
	p.Observer.Finished(result)
}

// Save replaces the file with the whole page, or leaves it as it was.
func (p *Page) Save() error {
	// Parsed here, so that workers and the other commands do not pay for it at start.
	page, err := template.New("page").Parse(pageHTML)
	if err != nil {
		return err
	}
	var html bytes.Buffer
	if err := page.Execute(&html, p.view()); err != nil {
		return err
	}
	if err := replace(p.file, html.Bytes()); err != nil {
		return cannotWrite(p.file, err)
	}
	return nil
}

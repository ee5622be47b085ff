package drill

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// A Report is the Observer that prints a run.
type Report struct {
	Out      io.Writer
	Err      io.Writer
	JSON     bool // Out gets one array of rows from Close and nothing else; notes go to Err
	Terminal bool // Err can show a line of progress

	rows   []any
	status string // the progress now on the screen
}

// Note prints a line of text.
func (r *Report) Note(text string) {
	r.Progress("")
	if r.JSON {
		fmt.Fprintln(r.Err, text)
	} else {
		fmt.Fprintln(r.Out, text)
	}
}

// Progress replaces the line of progress.
func (r *Report) Progress(text string) {
	if !r.Terminal {
		return
	}
	if text != "" {
		text += " ..."
	}
	fmt.Fprintf(r.Err, "\r%s\r%s", strings.Repeat(" ", len(r.status)), text)
	r.status = text
}

// Finished prints a scenario's table, or keeps its rows for the array.
func (r *Report) Finished(result Result) {
	r.Progress("")
	for _, row := range result.Rows {
		r.rows = append(r.rows, row)
	}
	if !r.JSON {
		printTable(r.Out, result)
	}
}

// Replayed prints the hit ratio of each tier, or keeps the row for the array.
func (r *Report) Replayed(row ReplayRow) {
	r.Progress("")
	r.rows = append(r.rows, row)
	if r.JSON {
		return
	}
	fmt.Fprintf(r.Out, "\nreplay: %s made %s.\n\n", counted(row.Requests, "read"), counted(row.OriginLoads, "load"))
	table := tabwriter.NewWriter(r.Out, 0, 0, 2, ' ', tabwriter.AlignRight)
	const line = "%-5s\t%d\t%d\t%.2f%%\t\n"
	fmt.Fprint(table, "tier \treads\thits\thit ratio\t\n")
	fmt.Fprintf(table, line, "local", row.Requests, row.LocalHits, 100*row.LocalHitRatio)
	fmt.Fprintf(table, line, "redis", row.Requests-row.LocalHits, row.RedisHits, 100*row.RedisHitRatio)
	fmt.Fprintf(table, line, "both", row.Requests, row.LocalHits+row.RedisHits, 100*row.HitRatio)
	table.Flush()
}

// Close ends the output. complete says whether the run succeeded: the array of
// one that did not is withheld, so that nobody takes it for the whole.
func (r *Report) Close(complete bool) error {
	r.Progress("")
	if !r.JSON || !complete {
		return nil
	}
	encoder := json.NewEncoder(r.Out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(append([]any{}, r.rows...)) // never null
}

func printTable(out io.Writer, result Result) {
	fmt.Fprintf(out, "\n%s: %s\n\n", result.Scenario, result.Story)

	// The writer aligns all columns one way, so names are padded to stay on the left.
	width := len("strategy")
	for _, row := range result.Rows {
		width = max(width, len(row.Strategy))
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "%-*s\t", width, "strategy")
	for _, c := range result.Rows[0].Cells() {
		fmt.Fprintf(table, "%s\t", c.Heading)
	}
	for _, row := range result.Rows {
		fmt.Fprintf(table, "\n%-*s\t", width, row.Strategy)
		for _, c := range row.Cells() {
			fmt.Fprintf(table, "%s\t", c.Text)
		}
	}
	fmt.Fprintln(table)
	table.Flush()

	gap := "\n"
	for _, row := range result.Rows {
		if row.TopError != "" {
			fmt.Fprintf(out, "%s  %s, %d of %s: %s\n", gap, row.Strategy, row.TopErrorCount, counted(row.Errors, "error"), row.TopError)
			gap = ""
		}
	}
}

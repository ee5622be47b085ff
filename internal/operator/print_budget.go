package operator

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// WriteJSON prints the budget as one object.
func (b *Budget) WriteJSON(w io.Writer) error { return writeJSON(w, b) }

// WriteSummary prints the budget for a person, without its processes.
func (b *Budget) WriteSummary(w io.Writer) error {
	var text strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "%-11s %s\n", label, fmt.Sprintf(format, args...))
	}
	line("origin", "%s", safe(b.Origin))
	if b.InForce > 0 {
		line("budget", "%d", b.InForce)
		line("configured", "%d%s", b.Configured, either(b.highestLimit > b.Configured, fmt.Sprintf(", the lowest of settings up to %d", b.highestLimit), ""))
	}
	if o := b.Override; o == nil {
		line("override", "none")
	} else {
		line("override", "%d for another %v, until %s", o.Loads, o.Left, o.Ends.Format(time.RFC3339))
	}
	line("processes", "%d", b.steerable+b.released)
	if b.usable < int64(b.InForce) {
		line("note", "their MaxLoads lets them use only %d of the budget", b.usable)
	}
	if b.released > 0 {
		line("note", "an older levee runs in %d of them, and each of those runs at least one load", b.released)
	}
	for _, field := range b.Unreadable {
		line("unreadable", "%s", safe(field))
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// WriteText prints the budget and its processes for a person.
func (b *Budget) WriteText(w io.Writer) error {
	if err := b.WriteSummary(w); err != nil {
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nPROCESS\tPERMITS\tDEMAND\tIN USE\tSEAT\tSILENT\n")
	for _, p := range b.Processes {
		details := "-\t-\t-"
		if d := p.detail; d != nil {
			details = fmt.Sprintf("%d\t%d\t%s", d.Demand, d.InUse, fraction(d.Seat))
		}
		fmt.Fprintf(table, "%s%s\t%d\t%s\t%v\n", safe(p.ID), p.marks(), p.Permits, details, p.Silent)
	}
	return table.Flush()
}

func (p process) marks() string {
	return either(p.Scan, " (scan)", "") + either(p.Leaving, " (leaving)", "") + either(p.detail == nil, " (older levee)", "")
}

// fraction writes a part of a permit as 1/4.
func fraction(seat float64) string {
	if seat > 0 && seat < 1 {
		return "1/" + strconv.Itoa(int(1/seat))
	}
	return strconv.Itoa(int(seat))
}

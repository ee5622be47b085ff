package feed

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
)

// A Description is what a follower needs to know of a server.
type Description struct {
	Tables []Table // one for each want
	// Version changes when the stream must be opened again for a reason that is no table's.
	Version  string
	Problems []Problem
	// Setup is the statements that put the problems right, in order.
	Setup []string
	// NeedsDelimiter is set if the server's client would end a statement at a semicolon inside it.
	NeedsDelimiter bool
}

// A Table is the definition of a wanted table.
type Table struct {
	Columns map[string]Column // those that exist, by the want's spelling
	// Version changes when rows may have changed without an event, or are to be read differently.
	Version string
}

// A Problem is a setting, a right or a definition that is wrong.
type Problem struct {
	Severity Severity
	// Text names what is wrong and its remedy.
	Text string
	// InRules says that no statement can put it right, as the rules do not fit the database.
	InRules bool
}

// A Severity says what a problem does to a follower. All but Advice keep one from starting.
type Severity uint8

// The severities, mildest first.
const (
	Advice    Severity = iota // it is logged
	Tolerated                 // a running follower misses nothing, and logs it
	Misses                    // it goes on, and reports that it is behind
	Blocks                    // it must not have a stream
)

// Report adds a problem, and the statements that put it right.
func (d *Description) Report(severity Severity, text string, remedy ...string) {
	if len(remedy) > 0 {
		text += "; run " + strings.Join(remedy, "; ")
	}
	d.Problems = append(d.Problems, Problem{Severity: severity, Text: text})
	d.Setup = append(d.Setup, remedy...)
}

// ReportRules adds a problem that only a change of the rules, or of the application's schema, can put right.
func (d *Description) ReportRules(format string, args ...any) {
	d.Problems = append(d.Problems, Problem{Severity: Misses, Text: fmt.Sprintf(format, args...), InRules: true})
}

// Digest returns a short text that changes with any of the parts.
func Digest(parts ...string) string {
	return fmt.Sprintf("%.6x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

var notInIdentifier = regexp.MustCompile(`[^a-z0-9_]`)

// Identifier turns a name into at most 24 characters that need no quotes inside a name in SQL.
// Different names give different results.
func Identifier(name string) string {
	plain := notInIdentifier.ReplaceAllString(strings.ToLower(name), "_")
	if plain == name && len(name) <= 24 {
		return name
	}
	return fmt.Sprintf("%.17s_%.6s", plain, Digest(name))
}

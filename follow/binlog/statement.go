package binlog

// This file reads the events that have a statement as text.

import (
	"regexp"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"
)

const asText = "a change was logged as a statement; each connection needs binlog_format = ROW"

var (
	// leadingComments leaves out the inside of /*!50001 ... */, which the server runs.
	leadingComments = regexp.MustCompile(`^(?s:\s|/\*M?!\d*|/\*.*?\*/|(?:--|#)[^\n]*)*`)
	// A definition changes the rows of no table that it does not name, but for DROP DATABASE.
	definition = regexp.MustCompile(`^(?:create|alter|drop|rename|truncate|repair|set\s+statement\s.*\sfor\s+(?:create|alter|drop|truncate))\b`)
	ofDatabase = regexp.MustCompile(`^(?:drop|create\s+or\s+replace)\s+(?:database|schema)\b`)
	harmless   = regexp.MustCompile(`^(?:savepoint|rollback\s+to|release|grant|revoke|flush|analyze|optimize|set\s+(?:password|default\s+role))\b`)
	// The definition of a routine, a trigger or a view names tables, and changes none.
	ofCode = regexp.MustCompile(`^(?:create|alter|drop)\s+(?:or\s+replace\s+)?(?:algorithm=\S+\s+)?(?:definer=\S+\s+)?(?:sql\s+security\s+\w+\s+)?` +
		`(?:procedure|function|trigger|view|event|user|role)\b`)
)

func (r *reader) statement(e *replication.QueryEvent) error {
	text := "begin" // which every transaction of MySQL's has
	if string(e.Query) != "BEGIN" {
		text = strings.ToLower(string(e.Query[len(leadingComments.Find(e.Query)):]))
	}
	switch xa, isXA := strings.CutPrefix(text, "xa "); {
	case text == "begin":
		r.begun = true
	case text == "commit", text == "rollback": // a table without transactions keeps its changes either way
		r.begun = false
	case isXA:
		if err := r.xaStatement(xa); err != nil {
			return err
		}
	case !harmless.MatchString(text) && !ofCode.MatchString(text):
		r.guess(strings.ToLower(string(e.Schema)), text)
	}
	if !r.begun {
		r.commit()
	}
	return nil
}

// guess invalidates all of each table that a statement may have changed. One that changes rows can
// reach a table through a view, a trigger or a function, so it counts for its whole schema.
func (r *reader) guess(defaultSchema, text string) {
	for i, t := range r.tables {
		schema := strings.ToLower(t.Schema)
		inSchema := defaultSchema == schema || mentions(text, schema)
		switch {
		case !inSchema || !t.Exists:
		case !definition.MatchString(text):
			r.out().Unknown(i, asText)
		case ofDatabase.MatchString(text) || mentions(text, strings.ToLower(t.Name)):
			r.out().Unknown(i, "a statement such as TRUNCATE or ALTER has named the table")
		}
	}
}

var (
	notPlain = regexp.MustCompile(`[^\w$]`)
	// A quote is doubled in a statement, and any other than ASCII is in the client's character set.
	notLiteral = regexp.MustCompile("[`\"]|[^ -~]")
)

// mentions reports whether the text has the name as a word of its own. One that may be there
// in another spelling always counts.
func mentions(text, name string) bool {
	if notLiteral.MatchString(name) || name == "" {
		return true
	}
	for from := 0; ; from++ {
		i := strings.Index(text[from:], name)
		if i < 0 {
			return false
		}
		from += i
		if end := from + len(name); (from == 0 || notPlain.MatchString(text[from-1:from])) && (end == len(text) || notPlain.MatchString(text[end:end+1])) {
			return true
		}
	}
}

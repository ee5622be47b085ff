package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/levee/levee/internal/errs"
	"github.com/levee/levee/internal/secreturl"
)

// A source is a config file as far as errors need it: where each setting stands,
// and what must not be shown. A setting's path is like caches.user.ttl.
type source struct {
	name      string
	lookupEnv func(name string) (value string, set bool)
	lines     map[string]int    // by path
	secrets   map[string]string // the ${VAR} that each substituted text came from
	urls      []string          // of Redis and the databases, with their variables substituted
	mistakes  []mistake
	text      string // of the file
}

type mistake struct {
	line  int
	path  string
	cause string
	unset bool // it is only that a variable is missing here
}

// yamlError puts the parser's line where editors look for it.
func (s *source) yamlError(err error) error {
	e, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return fmt.Errorf("%s: not valid YAML: %w", s.name, err)
	}
	cause := e.Message
	if strings.HasPrefix(cause, "unknown anchor") { // its name may be a token that begins with *
		cause = "no anchor has this name; put a value that begins with * in quotes"
	}
	if from := e.ContextMark.Line; from > 0 && from != e.Mark.Line {
		cause += fmt.Sprintf(", %s from line %d", e.ContextMsg, from)
	}
	if e.Mark.Line == 0 { // as for a control character
		return fmt.Errorf("%s: not valid YAML: %s", s.name, cause)
	}
	return fmt.Errorf("%s:%d: not valid YAML: %s", s.name, e.Mark.Line, cause)
}

// document returns the file's one YAML document.
func (s *source) document(data []byte) (*yaml.Node, error) {
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(data))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.name, err)
	}
	s.text = text
	decoder := yaml.NewDecoder(strings.NewReader(text))
	var root *yaml.Node
	for {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return cmp.Or(root, &yaml.Node{Kind: yaml.MappingNode, Line: 1}), nil
		case err != nil:
			return nil, errors.Join(s.yamlError(err), s.firstLineWith(tabIndent), s.firstLineWith(oddSpace))
		case isNull(doc.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("%s:%d: a second YAML document; the file must hold one", s.name, doc.Line)
		default:
			root = doc.Content[0]
		}
	}
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

// report notes a mistake at the line of path, or of the nearest setting that holds
// it. Only the first of a path is kept, as the others follow from it.
func (s *source) report(path, format string, args ...any) {
	s.note(mistake{path: path, cause: fmt.Sprintf(format, args...)})
}

func (s *source) note(m mistake) {
	if slices.ContainsFunc(s.mistakes, func(other mistake) bool { return other.path == m.path }) {
		return
	}
	for path := m.path; m.line == 0 && path != ""; path = path[:max(strings.LastIndex(path, "."), 0)] {
		m.line = s.lines[path]
	}
	m.line = max(m.line, 1)
	s.mistakes = append(s.mistakes, m)
}

var (
	wordBoundary = regexp.MustCompile(`([a-z])([A-Z])`)
	libraryWords = strings.NewReplacer(
		"positive, zero for the default, or Off", "a positive number or off",
		"Off", "off", "Forever", "forever", "LocalSize", "local_size", "TTL", "ttl", " (is a unit such as time.Second missing?)", "")
)

// reportLibrary files what the library finds wrong with the settings under path,
// so that its rules are not repeated here. Each key is its field's name in snake case.
func (s *source) reportLibrary(path string, err error) {
	each := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		each = joined.Unwrap()
	}
	for _, err := range each {
		if wrong, ok := errors.AsType[*errs.Setting](err); ok {
			key := strings.ToLower(wordBoundary.ReplaceAllString(wrong.Field, "${1}_$2"))
			s.report(path+"."+key, "%s", s.redact(libraryWords.Replace(wrong.Problem)))
		} else {
			s.report(path, "%s", s.redact(strings.TrimPrefix(err.Error(), "levee: ")))
		}
	}
}

// shortestSecret keeps a value such as 5 from being struck out of every number.
const shortestSecret = 4

// redact takes passwords and the values of variables out of another program's words.
func (s *source) redact(text string) string {
	var values, pairs []string
	for value := range s.secrets {
		if len(value) >= shortestSecret {
			values = append(values, value)
		}
	}
	slices.SortFunc(values, func(a, b string) int { return len(b) - len(a) }) // one may hold another
	for _, value := range values {
		pairs = append(pairs, value, s.secrets[value])
	}
	// Passwords go first, as a variable that is replaced may be only a part of one.
	return strings.NewReplacer(pairs...).Replace(secreturl.Hide(text, s.urls...))
}

// hide is redact for an error that goes on to the library's logs and stats.
func (s *source) hide(err error) error {
	if err == nil {
		return nil
	}
	return redacted{err, s}
}

type redacted struct {
	err error
	src *source
}

func (r redacted) Error() string { return r.src.redact(r.err.Error()) }
func (r redacted) Unwrap() error { return r.err }

// err returns every mistake, one a line, in the order of the file.
func (s *source) err() error {
	slices.SortStableFunc(s.mistakes, func(a, b mistake) int { return a.line - b.line })
	var all []error
	for _, m := range s.mistakes {
		all = append(all, fmt.Errorf("%s:%d: %s: %s", s.name, m.line, cmp.Or(m.path, "the file"), m.cause))
	}
	if all == nil {
		return nil
	}
	return errors.Join(append(all, s.firstLineWith(oddSpace))...)
}

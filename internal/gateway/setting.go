package gateway

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/secreturl"
)

// A setting is one value in the file.
type setting struct {
	src  *source
	path string
	node *yaml.Node
}

// A reader stores a setting, or reports what is wrong with it.
type reader func(setting)

func (s setting) report(format string, args ...any) { s.src.report(s.path, format, args...) }

func (s setting) child(name string, node *yaml.Node, line int) setting {
	if node.Alias != nil {
		node = node.Alias
	}
	path := strings.TrimPrefix(s.path+"."+name, ".")
	s.src.lines[path] = line
	return setting{s.src, path, node}
}

// entries visits the entries of a mapping by name, merged ones included.
func (s setting) entries(visit func(name string, value setting)) {
	if s.node.Kind != yaml.MappingNode && !isNull(s.node) {
		s.report("must hold lines of the form name: value")
		return
	}
	if line := urlAmongNames(s.node); line != 0 {
		s.src.note(mistake{line: line, path: s.path,
			cause: "has a URL, or a piece of one, where a name belongs; write name: value, and put a URL in quotes inside { }"})
		return
	}
	lines := make(map[string]int)
	for pair := range slices.Chunk(s.node.Content, 2) {
		key := pair[0]
		if first := lines[key.Value]; first != 0 {
			s.child(key.Value, key, key.Line).report("is already set on line %d", first)
			return
		}
		lines[key.Value] = key.Line
	}
	var values map[string]yaml.Node
	if s.node.Decode(&values) != nil {
		s.report("has a name that is not text, or a << that names no mapping")
		return
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		node := values[name]
		if lines[name] == 0 {
			lines[name] = node.Line
		}
		visit(name, s.child(name, &node, lines[name]))
	}
}

// urlAmongNames returns the line of a name that may hold a password, or zero. Errors
// show names, so such a mapping is read no further. Inside { }, a comma in a URL that
// has no quotes ends the URL, and the rest becomes a name with no value.
func urlAmongNames(mapping *yaml.Node) (line int) {
	afterURL := false
	for pair := range slices.Chunk(mapping.Content, 2) {
		name, value := pair[0], pair[1]
		if strings.Contains(name.Value, "@") || secreturl.Hide(name.Value, name.Value) != name.Value || afterURL && isNull(value) {
			return name.Line
		}
		isURL := strings.Contains(value.Value, "://") || secreturl.HasPassword(value.Value)
		afterURL = isURL && value.Style == 0 && mapping.Style&yaml.FlowStyle != 0
	}
	return 0
}

// fields reads a mapping that may have only the given names.
func (s setting) fields(readers map[string]reader, required ...string) {
	before := len(s.src.mistakes)
	s.entries(func(name string, value setting) {
		if read := readers[name]; read != nil {
			read(value)
		} else {
			value.report("unknown field; choose from %s", strings.Join(slices.Sorted(maps.Keys(readers)), ", "))
		}
	})
	if len(s.src.mistakes) > before {
		return // a field that is missing may be the one that is misspelt
	}
	for _, name := range required {
		if path := strings.TrimPrefix(s.path+"."+name, "."); s.src.lines[path] == 0 {
			s.src.report(path, "is required")
		}
	}
}

var reference = regexp.MustCompile(`\$\$\{|\$\{(?:([A-Za-z_]\w*)\})?`)

// expand returns a scalar with its variables substituted. That comes after parsing,
// so nothing in a variable is ever read as YAML. In a URL, a variable that is part of
// the user or password is percent-encoded.
func (s setting) expand(isURL bool) (text string, ok bool) {
	raw := s.node.Value
	switch {
	case s.node.Kind != yaml.ScalarNode:
		s.report("must be a single value; put it in quotes if it begins with [ or {")
		return "", false
	case isNull(s.node):
		s.report("has no value")
		return "", false
	case strings.ContainsRune(raw, utf8.RuneError):
		s.report("is not valid text; save the file as UTF-8")
		return "", false
	}
	var out strings.Builder
	done := 0
	for _, m := range reference.FindAllStringSubmatchIndex(raw, -1) {
		out.WriteString(raw[done:m[0]])
		done = m[1]
		written := raw[m[0]:m[1]]
		if written == "$${" {
			out.WriteString("${")
			continue
		}
		if m[2] < 0 {
			s.report("has a ${ that does not begin a ${VARIABLE}; write $${ for the characters themselves")
			return "", false
		}
		value, set := s.src.lookupEnv(raw[m[2]:m[3]])
		if !set {
			s.src.note(mistake{path: s.path, cause: "the environment variable " + raw[m[2]:m[3]] + " is not set", unset: true})
			return "", false
		}
		s.src.secrets[value] = written
		if isURL && strings.Contains(raw[:m[0]], "://") && strings.Contains(raw[m[1]:], "@") {
			value = strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
			s.src.secrets[value] = written
		}
		out.WriteString(value)
	}
	return out.String() + raw[done:], true
}

// scalar reads a value with parse, whose error must not quote its input: the report
// shows the value as it is written in the file, before substitution.
func scalar[T any](to *T, parse func(string) (T, error)) reader {
	return func(s setting) {
		text, ok := s.expand(false)
		if !ok {
			return
		}
		value, err := parse(text)
		if err != nil {
			s.report("%q %v", secreturl.Hide(s.node.Value, s.node.Value), err)
			return
		}
		*to = value
	}
}

// text reads a value that is not empty and is never shown.
func text(to *string) reader { return func(s setting) { *to = s.trimmed(false) } }

// address is text for a URL, whose password is from then on kept out of errors.
func address(to *string) reader {
	return func(s setting) {
		*to = s.trimmed(true)
		s.src.urls = append(s.src.urls, *to)
	}
}

func (s setting) trimmed(isURL bool) string {
	value, ok := s.expand(isURL)
	if value = strings.TrimSpace(value); ok && value == "" {
		s.report("is empty")
	}
	return value
}

// items reads each item of a list.
func items(read reader) reader {
	return func(s setting) {
		if s.node.Kind != yaml.SequenceNode {
			s.report("must be a list, such as [a, b]")
			return
		}
		for i, node := range s.node.Content {
			read(s.child(strconv.Itoa(i), node, node.Line))
		}
	}
}

func list(to *[]string) reader {
	return items(func(s setting) {
		item, _ := s.expand(false)
		*to = append(*to, item)
	})
}

// errZero is there because the library takes zero for "the default", which nobody
// who writes jitter: 0 means.
var errZero = errors.New("is not above zero; write off to switch the setting off, or leave it out for the default")

// amount reads a quantity that is positive or off.
func amount[T ~int | ~int64 | ~float64](to *T, parse func(string) (T, error)) reader {
	return scalar(to, func(text string) (T, error) {
		if text = strings.TrimSpace(text); strings.EqualFold(text, "off") {
			return levee.Off, nil
		}
		value, err := parse(text)
		if err == nil && value <= 0 {
			err = errZero
		}
		return value, err
	})
}

func duration(to *time.Duration) reader {
	return amount(to, func(text string) (time.Duration, error) {
		if strings.EqualFold(text, "forever") {
			return levee.Forever, nil
		}
		d, err := time.ParseDuration(text)
		if err == nil {
			return d, nil
		}
		if _, err := strconv.ParseFloat(text, 64); err == nil {
			return 0, errors.New("has no unit; add ms, s, m or h")
		}
		return 0, errors.New("is not a duration such as 250ms, 30s, 5m or 24h")
	})
}

func integer[T int | int64](to *T) reader {
	return amount(to, func(text string) (T, error) {
		n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, strconv.IntSize)
		if err != nil {
			return 0, errors.New("is not a whole number")
		}
		return T(n), nil
	})
}

func number(to *float64) reader {
	return amount(to, func(text string) (float64, error) {
		f, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return 0, errors.New("is not a number such as 0.5")
		}
		return f, nil
	})
}

// either reads one of two words, and stores whether it is the second.
func either(to *bool, no, yes string) reader {
	return scalar(to, func(text string) (bool, error) {
		if !strings.EqualFold(text, no) && !strings.EqualFold(text, yes) {
			return false, fmt.Errorf("is neither %s nor %s", no, yes)
		}
		return strings.EqualFold(text, yes), nil
	})
}

func boolean(to *bool) reader { return either(to, "false", "true") }

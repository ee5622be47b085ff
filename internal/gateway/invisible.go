package gateway

// This file names the characters that look like spaces, and are not. The error that they cause
// speaks of something else, and is often on another line. They are named only beside such an
// error, as inside a value they may be meant.

import (
	"fmt"
	"regexp"
	"strings"
)

// A lookalike returns what is wrong with a line, if anything.
type lookalike func(line string) (cause string)

var (
	indentWithTab = regexp.MustCompile(`^ *\t[ \t]*[^#\s]`)
	// This has every space but the plain one, and the characters without width, before any comment.
	otherSpace = regexp.MustCompile(`^[^#]*?([^\P{Zs} ]|[\x{200B}\x{200E}\x{200F}\x{2060}\x{FEFF}])`)
)

func tabIndent(line string) string {
	if !indentWithTab.MatchString(line) {
		return ""
	}
	return "is indented with a tab; YAML takes only spaces"
}

func oddSpace(line string) string {
	m := otherSpace.FindStringSubmatchIndex(line)
	if m == nil {
		return ""
	}
	character, name := []rune(line[m[2]:m[3]])[0], "an unusual or invisible space"
	if character == '\u00a0' {
		name = "a no-break space"
	}
	return fmt.Sprintf("has %s (%U) in column %d, as text from a web page often does; type a plain space there",
		name, character, len([]rune(line[:m[2]]))+1)
}

func (s *source) firstLineWith(find lookalike) error {
	for i, line := range strings.Split(s.text, "\n") {
		if cause := find(line); cause != "" {
			return fmt.Errorf("%s:%d: the line %s", s.name, i+1, cause)
		}
	}
	return nil
}

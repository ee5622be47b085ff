package gateway

// This file says which keys of a batch may have other rows than they were given. A row comes
// once, under the spelling that the database prints, even if it has matched two of the keys.
// Doubting a key costs one more query, and trusting one wrongly caches a false answer.

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// inDoubt reports whether a key has to be loaded alone.
func (l loader) inDoubt(s *sorting, key string) bool {
	hasRows := s.bodies[key].rows > 0
	if s.stray && (!hasRows || l.manyRows) {
		return true
	}
	if _, maybeUntyped := l.numberArguments(key); maybeUntyped && !hasRows {
		return true
	}
	parts := l.key.partsOf(key)
	for other, b := range s.bodies {
		same := other != key && b.rows > 0
		for i, printed := range l.key.partsOf(other) {
			same = same && l.mayEqual(s.types[i], parts[i], printed, hasRows)
		}
		if same {
			return true
		}
	}
	return false
}

var (
	textType   = regexp.MustCompile(`CHAR|TEXT|BINARY|BLOB`)
	numberType = regexp.MustCompile(`INT|DECIMAL|NUMERIC|FLOAT|DOUBLE|REAL`)
	hexDigit   = regexp.MustCompile(`[0-9a-f]`)
)

// mayEqual reports whether a column of the given type might take a part of a key for a value that
// the database has printed. alsoPrinted says that it has printed the part too.
func (l loader) mayEqual(typeName, part, printed string, alsoPrinted bool) bool {
	switch {
	case strings.EqualFold(strings.TrimSpace(part), strings.TrimSpace(printed)):
		return true
	case textType.MatchString(typeName):
		// Beyond ASCII, MySQL's collations ignore accents, and some take all emoji for one.
		_, lenient := l.db.dialect.(mysqlDialect)
		return lenient && strings.ContainsFunc(part+printed, func(r rune) bool { return r > unicode.MaxASCII })
	case numberType.MatchString(typeName):
		_, partIsInteger := asInteger(part)
		if _, printedIsInteger := asInteger(printed); partIsInteger && printedIsInteger && strings.Contains(typeName, "INT") {
			return false
		}
		// Single precision is the least that any column has.
		a, aErr := strconv.ParseFloat(part, 32)
		b, bErr := strconv.ParseFloat(printed, 32)
		return aErr != nil || bErr != nil || a == b
	default:
		// Dates, UUIDs and the like have many spellings, but only one in the layout that is printed.
		return !alsoPrinted && hexDigit.ReplaceAllString(part, "0") != hexDigit.ReplaceAllString(printed, "0")
	}
}

package gateway

import (
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/levee/levee/internal/keys"
)

// A keyForm is what the keys of one cache look like.
//
// A request spells a key, and the cache knows it by its text: the parts in their normal form,
// joined as the library joins the fields of a struct. So a Go service can invalidate it too.
type keyForm struct {
	parts []keyPart
	// Without the setting key, there is one part with no name. It may have slashes, and is
	// bound to every parameter.
	declared bool
}

type keyPart struct {
	name     string
	integer  bool
	foldCase bool
	pattern  *regexp.Regexp // nil admits any text
}

// noKey stands for a spelling that is no key at all. It is read like any other, so that the
// cache refuses it and counts it.
const noKey = ""

// inPath returns the text of the key in a URL whose path is /v1/CACHE/ and then rest.
func (f *keyForm) inPath(u *url.URL, rest string) string {
	switch {
	case !f.declared:
		return rest
	case u.RawPath == "": // so no slash was encoded
		return f.textOf(strings.Split(rest, "/"))
	}
	_, rest, _ = strings.Cut(strings.TrimPrefix(u.RawPath, "/v1/"), "/")
	return f.ofSegments(strings.Split(rest, "/"))
}

// named returns the text of a key in a batch or a list of pins. One of several parts is
// spelled there as in a path.
func (f *keyForm) named(spelling string) string {
	if len(f.parts) == 1 {
		return f.textOf([]string{spelling})
	}
	return f.ofSegments(strings.Split(spelling, "/"))
}

func (f *keyForm) ofSegments(segments []string) string {
	for i, segment := range segments {
		var err error
		if segments[i], err = url.PathUnescape(segment); err != nil {
			return noKey
		}
	}
	return f.textOf(segments)
}

// textOf does not check the patterns, which a hit is spared. It overwrites parts.
func (f *keyForm) textOf(parts []string) string {
	if len(parts) != len(f.parts) {
		return noKey
	}
	for i, p := range f.parts {
		parts[i] = p.normal(parts[i])
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return keys.Join(parts)
}

func (f *keyForm) partsOf(text string) []string {
	if len(f.parts) == 1 {
		return []string{text}
	}
	return keys.Split(text)
}

// normal returns the one spelling that stands for all of a value's, or noKey.
func (p keyPart) normal(spelling string) string {
	switch {
	case p.integer:
		if n, err := strconv.ParseInt(spelling, 10, 64); err == nil {
			return strconv.FormatInt(n, 10)
		} else if n, err := strconv.ParseUint(spelling, 10, 64); err == nil {
			return strconv.FormatUint(n, 10)
		}
		return noKey
	case p.foldCase && utf8.ValidString(spelling): // ToLower would make any other valid
		return strings.ToLower(spelling)
	}
	return spelling
}

// valid also refuses what some database would answer with an error.
func (f *keyForm) valid(text string) bool {
	if len(text) > keys.MaxLen || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return false
	}
	parts := f.partsOf(text)
	if len(parts) != len(f.parts) {
		return false
	}
	for i, p := range f.parts {
		if part := parts[i]; part == noKey || p.normal(part) != part || p.pattern != nil && !p.pattern.MatchString(part) {
			return false
		}
	}
	return true
}

func (f *keyForm) index(name string) int {
	for i, p := range f.parts {
		if p.name == name {
			return i
		}
	}
	return -1
}

// visitKeys visits each key that begins with the chosen parts, and goes on with one of each choices.
func (f *keyForm) visitKeys(choices [][]string, chosen []string, visit func(key string)) {
	if len(choices) == 0 {
		visit(f.textOf(slices.Clone(chosen)))
		return
	}
	var done []string
	for _, spelling := range choices[0] {
		if spelling = f.parts[len(chosen)].normal(spelling); spelling != noKey && !slices.Contains(done, spelling) {
			done = append(done, spelling)
			f.visitKeys(choices[1:], append(chosen, spelling), visit)
		}
	}
}

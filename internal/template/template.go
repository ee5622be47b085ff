// Package template fills in text such as product:{id}.
package template

import (
	"regexp"
	"slices"
	"strings"
)

// A Template is text with names in braces.
type Template struct {
	Text  string
	Names []string
	// Literals is the text before, between and after the names.
	Literals []string
}

var reference = regexp.MustCompile(`\{([^{}]+)\}`)

// Parse reports false for a text that is empty, or has a brace that is not around a name.
func Parse(text string) (_ Template, ok bool) {
	t := Template{Text: text, Literals: reference.Split(text, -1)}
	for _, m := range reference.FindAllStringSubmatch(text, -1) {
		t.Names = append(t.Names, m[1])
	}
	return t, text != "" && !slices.ContainsFunc(t.Literals, func(s string) bool { return strings.ContainsAny(s, "{}") })
}

// Fill returns the text for each way to choose one of the values of each name. So it
// returns nothing if a name has no value.
func (t Template) Fill(values func(name string) []string) []string {
	texts := []string{t.Literals[0]}
	for i, name := range t.Names {
		var longer []string
		for _, value := range values(name) {
			for _, text := range texts {
				longer = append(longer, text+value+t.Literals[i+1])
			}
		}
		texts = longer
	}
	return texts
}

package gateway

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
)

// A tagTemplate is text such as product:{id}. Each name is a part of the key, or else a column.
type tagTemplate struct {
	text  string
	names []string
}

var tagName = regexp.MustCompile(`\{([^{}]+)\}`)

func parseTagTemplate(text string) (tagTemplate, error) {
	t := tagTemplate{text: text}
	if text == "" || strings.ContainsAny(tagName.ReplaceAllString(text, ""), "{}") {
		return t, errors.New("is not a tag such as product:{id}")
	}
	for _, m := range tagName.FindAllStringSubmatch(text, -1) {
		t.names = append(t.names, m[1])
	}
	return t, nil
}

// columns returns the names that are not parts of the key.
func (t tagTemplate) columns(key *keyForm) []string {
	return slices.DeleteFunc(slices.Clone(t.names), func(name string) bool { return key.index(name) >= 0 })
}

// A row is the columns of one row, as the answer has them.
type row map[string]json.RawMessage

// fill returns no tag if it would need a column that is NULL.
func (t tagTemplate) fill(key *keyForm, parts []string, r row) (tag string) {
	complete := true
	tag = tagName.ReplaceAllStringFunc(t.text, func(reference string) string {
		name := reference[1 : len(reference)-1]
		if i := key.index(name); i >= 0 {
			return parts[i]
		}
		text, ok := textOfJSON(r[name])
		complete = complete && ok
		return text
	})
	if !complete {
		return ""
	}
	return tag
}

// textOfJSON gives a string without its quotes, and any other value as it is written.
func textOfJSON(value json.RawMessage) (text string, notNull bool) {
	if len(value) == 0 || string(value) == "null" {
		return "", false
	}
	if json.Unmarshal(value, &text) != nil {
		return string(value), true
	}
	return text, true
}

func (k *cacheConfig) tagsNeedRows() bool {
	return slices.ContainsFunc(k.tags, func(t tagTemplate) bool { return len(t.columns(&k.key)) > 0 })
}

// tagsOf is the cache's Config.Tags. A template with a column gives a tag for each row.
func (k *cacheConfig) tagsOf(key string, v value, found bool) (tags []string) {
	rows := []row{nil} // for the templates that need none
	if found && k.tagsNeedRows() {
		body := v.body
		if !k.manyRows {
			body = slices.Concat([]byte("["), body, []byte("]"))
		}
		if err := json.Unmarshal(body, &rows); err != nil {
			panic(err) // the loader has just written it, and the library fails that load
		}
	}
	parts := k.key.partsOf(key)
	for _, r := range rows {
		for _, t := range k.tags {
			if tag := t.fill(&k.key, parts, r); tag != "" {
				tags = append(tags, tag)
			}
		}
	}
	slices.Sort(tags)
	return slices.Compact(tags)
}

package gateway

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/levee/levee/internal/template"
)

// A tagTemplate is text such as product:{id}. In tags, each name is a part of the key, or else a column.
type tagTemplate struct{ template.Template }

func parseTagTemplate(text string) (tagTemplate, error) {
	t, ok := template.Parse(text)
	if !ok {
		return tagTemplate{}, errors.New("is not a tag such as product:{id}")
	}
	return tagTemplate{t}, nil
}

// columns returns the names that are not parts of the key.
func (t tagTemplate) columns(key *keyForm) []string {
	return slices.DeleteFunc(slices.Clone(t.Names), func(name string) bool { return key.index(name) >= 0 })
}

// A row is the columns of one row, as the answer has them.
type row map[string]json.RawMessage

// fill returns no tag if it would need a column that is NULL.
func (t tagTemplate) fill(key *keyForm, parts []string, r row) []string {
	return t.Fill(func(name string) []string {
		if i := key.index(name); i >= 0 {
			return parts[i : i+1]
		}
		if text, notNull := textOfJSON(r[name]); notNull {
			return []string{text}
		}
		return nil
	})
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
			tags = append(tags, t.fill(&k.key, parts, r)...)
		}
	}
	tags = slices.DeleteFunc(tags, func(tag string) bool { return tag == "" })
	slices.Sort(tags)
	return slices.Compact(tags)
}

package outbox

// This file reads one row of the outbox.

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/levee/levee/internal/feed"
)

func (s *stream) pass(sink feed.Sink, name string, before, after sql.NullString) {
	table := slices.IndexFunc(s.wants, func(w feed.Want) bool { return w.Table == name })
	switch {
	case table < 0:
		sink.Ignored(fmt.Sprintf("the outbox has a row for the table %.100q, which no rule names; correct the name, or drop that table's triggers", name))
		return
	case !before.Valid && !after.Valid:
		sink.Unknown(table, "the outbox says so, as it does after a TRUNCATE, a cascade, a new set-up or the loss of a column")
	}
	for _, text := range []sql.NullString{before, after} {
		if !text.Valid {
			continue
		}
		if row, err := decode(text.String, s.wants[table], s.tables[table]); err != nil {
			sink.Unknown(table, "a row of the outbox "+err.Error())
		} else {
			sink.Row(table, row)
		}
	}
}

func decode(text string, want feed.Want, table feed.Table) (feed.Row, error) {
	var values map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &values) != nil {
		return nil, fmt.Errorf("is not a JSON object of at most %d characters", maxRowLen)
	}
	row := make(feed.Row, len(want.Columns))
	for _, name := range want.Columns {
		value, has := values[name]
		switch printed := string(value); {
		case !has:
			return nil, fmt.Errorf("lacks the column %s; if triggers write it, set them up again", name)
		case printed == "null":
		case value[0] == '{' || value[0] == '[':
			return nil, fmt.Errorf("has no plain value for the column %s", name)
		default:
			if value[0] == '"' {
				_ = json.Unmarshal(value, &printed) // it has parsed once
			}
			row[name] = table.Columns[name].Text(printed)
		}
	}
	return row, nil
}

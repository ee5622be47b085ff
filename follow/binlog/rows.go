package binlog

// This file turns the rows of an event into text.

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/google/uuid"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/korean"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/traditionalchinese"

	"github.com/levee/levee/internal/catalog"
	"github.com/levee/levee/internal/feed"
)

// charsets has those in which the log's text can be read. One that is nil needs no decoding.
var charsets = map[string]encoding.Encoding{
	"": nil, "binary": nil, "ascii": nil, "utf8": nil, "utf8mb3": nil, "utf8mb4": nil,
	"latin1": charmap.Windows1252, "latin2": charmap.ISO8859_2, "cp1250": charmap.Windows1250, "cp1251": charmap.Windows1251,
	"gb2312": simplifiedchinese.GBK, "gbk": simplifiedchinese.GBK, "gb18030": simplifiedchinese.GB18030,
	"big5": traditionalchinese.Big5, "cp932": japanese.ShiftJIS, "euckr": korean.EUCKR,
}

func isTable(m *replication.TableMapEvent, schema, table string) bool {
	return string(m.Table) == table && string(m.Schema) == schema
}

// concerns reports whether the rows of a table are needed.
func (r *reader) concerns(m *replication.TableMapEvent) bool {
	return slices.ContainsFunc(r.tables, func(t catalog.MySQLTable) bool {
		return isTable(m, t.Schema, t.Name) ||
			slices.ContainsFunc(t.Cascades, func(c catalog.Cascade) bool {
				return (c.OnUpdateOf != nil || c.RowEnd != "") && isTable(m, c.Schema, c.Table)
			})
	})
}

func isUpdate(e *replication.RowsEvent) bool { return e.ColumnBitmap2 != nil }

func (r *reader) rows(e *replication.RowsEvent) {
	for i, t := range r.tables {
		if slices.ContainsFunc(t.Cascades, func(c catalog.Cascade) bool { return isTable(e.Table, c.Schema, c.Table) && setsOff(e, c) }) {
			r.out().Unknown(i, "a foreign key may have cascaded from "+string(e.Table.Table)+", which the server does not log")
		}
		if !isTable(e.Table, t.Schema, t.Name) {
			continue
		}
		for n := range e.Rows {
			row, err := rowOf(e, n, t)
			if err != nil {
				r.out().Unknown(i, err.Error())
				break
			}
			r.out().Row(i, row)
		}
	}
}

func placeOf(m *replication.TableMapEvent, column string) int {
	return slices.IndexFunc(m.ColumnName, func(name []byte) bool { return strings.EqualFold(string(name), column) })
}

func setsOff(e *replication.RowsEvent, c catalog.Cascade) bool {
	if !isUpdate(e) {
		return c.OnDelete && e.Type() == replication.EnumRowsEventTypeDelete
	}
	columns := c.OnUpdateOf
	if c.OnDelete && c.RowEnd != "" {
		columns = append(slices.Clip(columns), c.RowEnd)
	}
	for _, column := range columns {
		at := placeOf(e.Table, column)
		for n := 1; n < len(e.Rows); n += 2 {
			if at < 0 || !slices.Contains(e.SkippedColumns[n], at) && !reflect.DeepEqual(e.Rows[n-1][at], e.Rows[n][at]) {
				return true
			}
		}
	}
	return false
}

// rowOf returns the nth row of an event. In an update, each old row is followed by its new one.
func rowOf(e *replication.RowsEvent, n int, t catalog.MySQLTable) (feed.Row, error) {
	row := make(feed.Row, len(t.Want.Columns))
	for _, name := range t.Want.Columns {
		at, from := placeOf(e.Table, name), n
		if isUpdate(e) && n%2 == 1 && slices.Contains(e.SkippedColumns[n], at) {
			from-- // the update has left it as it was
		}
		switch {
		case at < 0:
			return nil, fmt.Errorf("an event has no column %s; it has been dropped, or binlog_row_metadata was not FULL", name)
		case slices.Contains(e.SkippedColumns[from], at):
			return nil, fmt.Errorf("an event lacks the column %s; each connection needs binlog_row_image = FULL", name)
		case e.Rows[from][at] == nil:
			continue
		}
		text, ok := textOf(e.Rows[from][at], t.Columns[name], t.Native[name], e.Table, at)
		if !ok {
			return nil, fmt.Errorf("a value of the column %s cannot be decoded", name)
		}
		row[name] = text
	}
	return row, nil
}

// textOf returns a value as a query would. The result does not keep the event in memory.
func textOf(value any, column feed.Column, native catalog.MySQLColumn, m *replication.TableMapEvent, at int) (text string, ok bool) {
	switch v := value.(type) {
	case string:
		text = strings.Clone(v)
	case []byte:
		text = string(v)
	case float32:
		text = strconv.FormatFloat(float64(v), 'f', -1, 32)
	case float64:
		text = strconv.FormatFloat(v, 'f', -1, 64)
	case int64:
		if text, ok = numbered(v, native.DataType, m, at); !ok {
			return "", false
		}
	default:
		text = fmt.Sprint(v)
	}

	// The log leaves out the zero bytes at the end of a value of a fixed size.
	padTo := func(size int) string { return text + strings.Repeat("\x00", max(size-len(text), 0)) }
	switch {
	case native.DataType == "binary":
		return padTo(column.Size), true
	case column.Type == feed.Bytes:
		return text, true
	case column.Type == feed.UUID:
		return uuid.UUID([]byte(padTo(16))).String(), true
	case charsets[native.Charset] != nil:
		text, err := charsets[native.Charset].NewDecoder().String(text)
		return text, err == nil && !strings.ContainsRune(text, utf8.RuneError)
	}
	return column.Text(text), true
}

// numbered is for the types that the library gives as an int64.
func numbered(n int64, dataType string, m *replication.TableMapEvent, at int) (text string, ok bool) {
	switch dataType {
	case "bit":
		return strconv.FormatUint(uint64(n), 10), true
	case "enum":
		labels := append([]string{""}, m.EnumStrValueMap()[at]...)
		if n >= int64(len(labels)) {
			return "", false
		}
		return labels[n], true
	case "set":
		var chosen []string
		for i, label := range m.SetStrValueMap()[at] {
			if n>>i&1 != 0 {
				chosen = append(chosen, label)
			}
		}
		return strings.Join(chosen, ","), true
	}
	return strconv.FormatInt(n, 10), true
}

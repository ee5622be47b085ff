package gateway

// A database compares values, and a cache compares text. So one row can be cached under several
// keys, such as 1.5 and 1.50. This file lists the usual spellings of a value, which a change
// invalidates, and keeps a row out of the cache if it is read by any other.

import (
	"encoding/base64"
	"encoding/hex"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"golang.org/x/time/rate"

	"github.com/levee/levee/internal/feed"
)

// A speller knows how the readers' database compares values.
type speller struct {
	mysql bool // which ignores trailing spaces, in most collations
	utc   bool // a time without a zone is known to be in UTC
}

// spellings takes a value as a follower gives it. Among its results are the value as an answer
// shows it, which is what a tag has, and the text of each Go type that could be its key.
func (s speller) spellings(value string, c feed.Column) []string {
	all := []string{value}
	switch c.Type {
	case feed.Text:
		if s.mysql {
			all = append(all, strings.TrimRight(value, " "))
		}
	case feed.Padded:
		all = append(all, value+strings.Repeat(" ", max(c.Size-utf8.RuneCountInString(value), 0)))
	case feed.Number:
		short := withoutZeros(value)
		if whole, fraction, _ := strings.Cut(short, "."); len(fraction) < c.Size {
			all = append(all, whole+"."+fraction+strings.Repeat("0", c.Size-len(fraction)))
		}
		all = append(all, short)
	case feed.Bool:
		all = append(all, value[:min(1, len(value))], map[string]string{"true": "1", "false": "0"}[value])
	case feed.UUID:
		all = append(all, strings.ToUpper(value), strings.ReplaceAll(value, "-", ""))
	case feed.Bytes:
		digits := hex.EncodeToString([]byte(value))
		if all = append(all, digits, strings.ToUpper(digits), `\x`+digits, base64.StdEncoding.EncodeToString([]byte(value))); len(value) == 16 {
			all = append(all, uuid.UUID([]byte(value)).String())
		}
	case feed.Date, feed.WallClock, feed.Instant, feed.StoredTime:
		if t, ok := feed.ParseTime(value); ok {
			all = append(all, s.timeSpellings(t, c)...)
		}
	}
	if c.IgnoresCase {
		all = append(all, strings.ToLower(value), strings.ToUpper(value))
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (s speller) timeSpellings(t time.Time, c feed.Column) []string {
	all := []string{t.Format(time.RFC3339Nano)}
	if c.Type == feed.Date || c.Type == feed.StoredTime {
		return append(all, t.Format(time.DateOnly))
	}
	fractions := []string{".999999999"}
	if c.Size > 0 { // MySQL gives every digit of a column's precision
		fractions = append(fractions, "."+strings.Repeat("0", c.Size))
	}
	for _, fraction := range fractions {
		withT, withSpace := t.Format("2006-01-02T15:04:05"+fraction), t.Format(time.DateTime+fraction)
		if c.Type == feed.Instant {
			all = append(all, withT+"Z", withSpace+"+00")
		}
		if c.Type == feed.WallClock || s.utc {
			all = append(all, withT, withSpace)
		}
	}
	return all
}

var (
	plainInteger = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)
	plainUUID    = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
)

// isUsual reports whether a reader's spelling is among those of the value that it stands for.
func (s speller) isUsual(spelling string, c feed.Column) bool {
	value := c.Text(spelling)
	switch c.Type {
	case feed.Text:
		return !s.mysql || !strings.HasSuffix(spelling, " ")
	case feed.Bytes, feed.StoredTime:
		return true
	case feed.Integer:
		return plainInteger.MatchString(spelling)
	case feed.Number:
		if value = withoutZeros(spelling); !decimal.MatchString(spelling) {
			return false
		}
	case feed.Bool:
		if value != "true" && value != "false" {
			return false
		}
	case feed.UUID:
		if !plainUUID.MatchString(value) {
			return false
		}
	case feed.Date, feed.WallClock, feed.Instant:
		t, ok := feed.ParseTime(spelling)
		return ok && slices.Contains(s.timeSpellings(t, c), spelling)
	}
	return slices.Contains(s.spellings(value, c), spelling)
}

// columnsOf returns the columns from which the rules make a part of the key, or a tag that has that
// part. It returns none if a rule makes the part of more than a column.
func (k *cacheConfig) columnsOf(part int) (columns []feed.Column) {
	for _, r := range k.rules {
		if r.key != nil {
			t := r.key[part]
			if len(t.Names) == 0 {
				continue
			}
			if t.Text != "{"+t.Names[0]+"}" {
				return nil
			}
			columns = append(columns, r.types[t.Names[0]])
		}
		for _, own := range k.tags {
			if r.tag != nil && slices.Equal(own.Literals, r.tag.Literals) {
				if at := slices.Index(own.Names, k.key.parts[part].name); at >= 0 {
					columns = append(columns, r.types[r.tag.Names[at]])
				}
			}
		}
	}
	return columns
}

// isConstant reports whether a rule has the spelling as it stands for a part of the key.
func (k *cacheConfig) isConstant(part int, spelling string) bool {
	return slices.ContainsFunc(k.rules, func(r *ruleConfig) bool { return r.key != nil && r.key[part].Text == spelling })
}

// ttlFunc is the cache's Config.TTLFunc. It gives no TTL to a key that no change would invalidate.
func (s speller) ttlFunc(k *cacheConfig, log *slog.Logger) func(string, value) time.Duration {
	columns := make([][]feed.Column, len(k.key.parts))
	for i := range columns {
		columns[i] = k.columnsOf(i)
	}
	warn := rate.Sometimes{Interval: 10 * time.Minute}
	return func(key string, _ value) time.Duration {
		for i, spelling := range k.key.partsOf(key) {
			usual := func(c feed.Column) bool { return s.isUsual(spelling, c) }
			if columns[i] != nil && !slices.ContainsFunc(columns[i], usual) && !k.isConstant(i, spelling) {
				warn.Do(func() {
					log.Warn("levee: a key is spelled in a way that a change of its row would not invalidate, so it is not cached; "+
						"spell it as the answers do", "cache", k.Name, "column", columns[i][0].Name)
				})
				return 0
			}
		}
		return k.TTL
	}
}

package journal

import (
	"strconv"
	"strings"
)

// A Kind says what an entry is about. A process passes over kinds that it does not know.
type Kind string

// The kinds of entry, and what their items are.
const (
	Written Kind = "w" // keys were written; the keys
	Raised  Kind = "g" // the whole cache was; its new generation
	Renewed Kind = "n" // a lost generation was replaced, with no write; the new one
)

// An Entry is one piece of news about a cache.
type Entry struct {
	Kind   Kind
	Sender string
	Cache  string // its name, escaped
	Items  []string
}

// text renders e as a journal takes it. Each item comes after its length, so it may
// hold any bytes.
func (e Entry) text() []byte {
	size := len(e.Sender) + len(e.Cache) + 4
	for _, item := range e.Items {
		size += len(item) + 6
	}
	b := append(make([]byte, 0, size), e.Kind...)
	b = append(append(b, ' '), e.Sender...)
	b = append(append(b, ' '), e.Cache...)
	for _, item := range e.Items {
		b = strconv.AppendInt(append(b, ' '), int64(len(item)), 10)
		b = append(append(b, ':'), item...)
	}
	return append(b, '\n')
}

// A position is a place in a journal. A number alone would not do: a journal that has
// gone back to a snapshot gives the same numbers to other entries.
type position struct {
	number int64
	stamp  int64 // the server's time, made to rise with each entry
}

// A numbered is an entry as a journal gives it back.
type numbered struct {
	Entry
	position
	previous int64 // the stamp of the entry before it
}

func (e numbered) follows(p position) bool { return e.number == p.number+1 && e.previous == p.stamp }

// parseEntries returns the entries of text, as far as they can be read.
func parseEntries(text string) []numbered {
	entries := make([]numbered, 0, strings.Count(text, "\n"))
	items := make([]string, 0, strings.Count(text, ":")) // of all entries
	for p := (parser{rest: text}); p.rest != ""; {
		var e numbered
		e.number, e.previous, e.stamp = p.number(' '), p.number(' '), p.number(' ')
		e.Kind, e.Sender, e.Cache = Kind(p.word()), p.word(), p.word()
		first := len(items)
		for more := true; more && !p.failed; {
			var item string
			item, more = p.item()
			items = append(items, item)
		}
		if p.failed {
			break
		}
		e.Items = items[first:]
		entries = append(entries, e)
	}
	return entries
}

// A parser takes fields off the front of a text.
type parser struct {
	rest   string
	failed bool
}

func (p *parser) word() (word string) {
	word, rest, found := strings.Cut(p.rest, " ")
	p.rest, p.failed = rest, p.failed || !found
	return word
}

// number reads the digits before end. Every process does this for every write of the fleet,
// and with strconv it would be a tenth of what a write costs them.
func (p *parser) number(end byte) (n int64) {
	const maxDigits = 18 // so that n cannot overflow
	for i := range min(len(p.rest), maxDigits+1) {
		switch c := p.rest[i]; {
		case '0' <= c && c <= '9':
			n = 10*n + int64(c-'0')
			continue
		case c == end && i > 0:
			p.rest = p.rest[i+1:]
			return n
		}
		break
	}
	p.failed = true
	return 0
}

// item returns the next item, and whether its entry has more.
func (p *parser) item() (item string, more bool) {
	size := p.number(':')
	if p.failed || size >= int64(len(p.rest)) {
		p.failed = true
		return "", false
	}
	item, more, p.rest = p.rest[:size], p.rest[size] == ' ', p.rest[size+1:]
	return item, more
}

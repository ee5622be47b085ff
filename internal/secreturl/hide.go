package secreturl

import (
	"slices"
	"strconv"
	"strings"
)

const mask = "..."

// Hide returns text with "..." wherever it quotes a password of one of the inputs. An
// input is anything that a user wrote: a URL, a DSN, a whole argument, or none of these.
// The quotation may be whole, escaped as by %q, or cut short at a special character.
func Hide(text string, inputs ...string) string {
	// All is marked before anything is replaced, because secrets overlap, and to
	// replace one could remove the lead by which the next is found.
	hidden := make(marks, len(text))
	var loose []string
	for _, input := range inputs {
		for _, s := range secretsIn(input) {
			hidden.markSecret(text, s)
			hidden.markSecret(text, secret{escaped(s.user), escaped(s.lead), escaped(s.value)})
		}
		loose = append(loose, looseWords(input)...)
	}
	for _, at := range word.FindAllStringIndex(text, -1) {
		if slices.Contains(loose, text[at[0]:at[1]]) {
			hidden.mark(at[0], at[1])
		}
	}

	var out strings.Builder
	for i := range len(text) {
		if !hidden[i] {
			out.WriteByte(text[i])
		} else if i == 0 || !hidden[i-1] {
			out.WriteString(mask)
		}
	}
	return out.String()
}

func escaped(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

// marks says for each byte of a text whether it is to be hidden.
type marks []bool

func (m marks) mark(from, to int) {
	for i := from; i < to; i++ {
		m[i] = true
	}
}

func (m marks) markSecret(text string, s secret) {
	for next := 0; ; {
		i := strings.Index(text[next:], s.lead)
		if i < 0 {
			return
		}
		lead := next + i
		next = lead + len(s.lead)
		n := quotedLength(text[next:], s.value)
		if n == 0 {
			continue
		}
		m.mark(next, next+n)
		if s.lead == ":" && strings.HasSuffix(text[:lead], s.user) {
			m.mark(lead-len(s.user), next)
		}
	}
}

// quotedLength returns how much of value is quoted at the start of text. The two must
// have the same first word, so that letters which they share by chance are left alone:
// to mask "pass" in an example that says "password" would give it away.
func quotedLength(text, value string) int {
	n := 0
	for n < len(text) && n < len(value) && text[n] == value[n] {
		n++
	}
	first := word.FindStringIndex(value)
	switch {
	case first == nil && n == len(value): // it has only special characters
		return n
	case first != nil && first[1] <= n && slices.Equal(first, word.FindStringIndex(text)):
		return n
	}
	return 0
}

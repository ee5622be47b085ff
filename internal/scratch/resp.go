package scratch

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
)

// A respValue is one request or reply of Redis's protocol, version 2 or 3.
type respValue struct {
	raw   []byte
	words []string // its bulk strings, which for a request are the command and its arguments
}

func (v *respValue) read(r *bufio.Reader) error {
	line, err := r.ReadBytes('\n')
	if err != nil {
		return err
	}
	v.raw = append(v.raw, line...)
	n, _ := strconv.Atoi(string(bytes.TrimSpace(line[1:]))) // only the types below have a length
	switch line[0] {
	case '$', '=', '!':
		if n < 0 {
			return nil
		}
		start := len(v.raw)
		v.raw = slices.Grow(v.raw, n+2)[:start+n+2]
		_, err = io.ReadFull(r, v.raw[start:])
		v.words = append(v.words, string(v.raw[start:start+n]))
	case '%':
		n *= 2
		fallthrough
	case '*', '~', '>':
		for ; n > 0 && err == nil; n-- {
			err = v.read(r)
		}
	}
	return err
}

func respRequest(words []string) []byte {
	b := fmt.Appendf(nil, "*%d\r\n", len(words))
	for _, word := range words {
		b = fmt.Appendf(b, "$%d\r\n%s\r\n", len(word), word)
	}
	return b
}

func respError(text string) []byte { return []byte("-" + text + "\r\n") }

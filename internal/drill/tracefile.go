package drill

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/levee/levee/internal/keys"
)

// A traceFile holds one key a line.
type traceFile struct{ *os.File }

// openTrace reads a regular file through once, so that a bad line near its end
// does not cost a whole replay. A pipe can be read only once.
func openTrace(ctx context.Context, path string) (traceFile, error) {
	file, err := os.Open(path)
	if err != nil {
		return traceFile{}, err
	}
	t := traceFile{file}
	info, err := file.Stat()
	if err == nil && (info.Mode().IsRegular() || info.IsDir()) {
		if err = t.each(ctx, func([]byte) error { return nil }); err == nil {
			_, err = file.Seek(0, io.SeekStart)
		}
	}
	if err != nil {
		_ = file.Close()
	}
	return t, err
}

func (t traceFile) each(ctx context.Context, use func(key []byte) error) error {
	stop := context.AfterFunc(ctx, func() { _ = t.Close() }) // which ends a wait on a pipe
	defer stop()
	return eachKey(t, t.Name(), use)
}

// eachKey streams the keys of a trace. A key is valid only until use returns.
func eachKey(trace io.Reader, name string, use func(key []byte) error) error {
	// Without a BOM the bytes pass as they are, so keys that are not UTF-8 stay distinct.
	lines := bufio.NewScanner(transform.NewReader(trace, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, 4*keys.MaxLen)
	tooLong := func(line int) error {
		return fmt.Errorf("%s, line %d: longer than the %d bytes that a key may have; a trace has one key a line", name, line, keys.MaxLen)
	}
	line, empty := 1, true
	for ; lines.Scan(); line++ {
		key := bytes.Trim(lines.Bytes(), " \t\r")
		switch {
		case len(key) == 0:
			continue
		case len(key) > keys.MaxLen:
			return tooLong(line)
		case bytes.ContainsAny(key, "\x00\r"):
			return fmt.Errorf("%s, line %d: a NUL or CR inside a key; save the trace as UTF-8 text with LF or CRLF line ends", name, line)
		}
		if err := use(key); err != nil {
			return err
		}
		empty = false
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return tooLong(line)
	case err != nil:
		return err // a file's errors name it
	case empty:
		return fmt.Errorf("%s has no keys", name)
	}
	return nil
}

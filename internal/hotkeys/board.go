package hotkeys

import (
	_ "embed" // for the script
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

//go:embed post.lua
var postLua string

var postScript = pipe.NewScript(postLua)

const (
	// MaxKeys is how many keys a post, and the sum of all posts, may have.
	MaxKeys = 1000

	maxPostLen    = 64 << 10
	formatVersion = "1"
)

// Post returns the call that adds one process's hot keys to the fleet's board, a
// list of the latest posts. A post is the format's version and then a line for
// each key: its rate, a space and its escaped text.
func Post(names wire.Cache, keys []Hot[string]) *pipe.Call {
	text := []byte(formatVersion)
	for _, hot := range keys {
		if len(text) > maxPostLen {
			break
		}
		text = fmt.Appendf(text, "\n%.3g %s", hot.Rate, url.QueryEscape(hot.Key))
	}
	return postScript.Call(names.HotKeys(), text)
}

// Read returns the call that reads the board.
func Read(names wire.Cache) *pipe.Call {
	return pipe.Command(names.HotKeys(), "lrange", names.HotKeys(), 0, -1)
}

// Sum adds up the posts in the reply to Read. It passes over what it cannot read.
func Sum(posts pipe.Reply) []Hot[string] {
	rates := make(map[string]float64)
	for i := range posts {
		lines := strings.Split(posts.Text(i), "\n")
		if lines[0] != formatVersion {
			continue
		}
		for _, line := range lines[1:] {
			number, escaped, _ := strings.Cut(line, " ")
			rate, _ := strconv.ParseFloat(number, 64)
			if id, err := url.QueryUnescape(escaped); err == nil && rate > 0 {
				rates[id] += rate
			}
		}
	}
	keys := make([]Hot[string], 0, len(rates))
	for id, rate := range rates {
		keys = append(keys, Hot[string]{id, rate})
	}
	return hottest(keys, MaxKeys)
}

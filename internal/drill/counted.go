package drill

import (
	"fmt"
	"strings"
)

// counted returns a number with its noun, such as "1 read" or "2 processes".
func counted(n int, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "s"):
		noun += "es"
	default:
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

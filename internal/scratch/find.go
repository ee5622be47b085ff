package scratch

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// ErrNotInstalled is wrapped by the error for a server that is not on this machine.
var ErrNotInstalled = errors.New("not installed")

// offPath is where Debian keeps servers that an ordinary user's PATH leaves out.
var offPath = []string{"/usr/sbin", "/usr/lib/postgresql/*/bin"}

// find returns the first of the named programs that is installed, preferring PATH.
func find(names ...string) (string, error) {
	candidates := slices.Clone(names)
	for _, name := range names {
		for _, dir := range offPath {
			matches, _ := filepath.Glob(filepath.Join(dir, name)) // the patterns are well formed
			slices.Reverse(matches)                               // newest version first
			candidates = append(candidates, matches...)
		}
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is %w", strings.Join(names, " or "), ErrNotInstalled)
}

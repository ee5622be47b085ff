package operator

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
)

// Caches are those that Redis knows under one prefix. Their JSON is a public format.
type Caches struct {
	Prefix string   `json:"prefix"`
	Names  []string `json:"caches"`
}

// ListCaches returns the caches in order of name. It is an error if there are none, or if
// some may be missing from the list. It changes nothing.
func ListCaches(ctx context.Context, t Target) (*Caches, error) {
	client, err := t.connect()
	if err != nil {
		return nil, err
	}
	defer client.Close()

	var mu sync.Mutex
	var names []string
	err = t.searchCaches(ctx, client, t.longSearch(), func(name string) bool {
		mu.Lock()
		defer mu.Unlock()
		names = append(names, name)
		return true
	})
	if err != nil {
		return nil, fmt.Errorf("the caches cannot be listed: %w", err)
	} else if len(names) == 0 {
		return nil, t.noCaches()
	}
	slices.Sort(names)
	return &Caches{Prefix: t.Prefix, Names: slices.Compact(names)}, nil
}

func (t Target) noCaches() error {
	return fmt.Errorf("no cache is known to this Redis under the prefix %q; check --prefix and the database in the URL", t.Prefix)
}

// WriteText prints one name on each line.
func (c *Caches) WriteText(w io.Writer) error {
	var b strings.Builder
	for _, name := range c.Names {
		b.WriteString(safe(name) + "\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// WriteJSON prints the list as one object.
func (c *Caches) WriteJSON(w io.Writer) error { return writeJSON(w, c) }

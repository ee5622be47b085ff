package levee

import (
	"context"
	"errors"
	"fmt"

	"github.com/levee/levee/internal/tags"
)

// defaultMaxTags lasts for over eight minutes at 200 distinct tags a second.
const defaultMaxTags = 100_000

// InvalidateTags is [Cache.Invalidate] for every entry that has one of the tags, in every
// cache of the Store and every process. It takes the same time however many there are.
//
// A tag that is empty or has over 256 bytes is an error, and the others are still invalidated.
// A cache's Filter learns of a new row only from Invalidate or Set.
func (s *Store) InvalidateTags(ctx context.Context, tags ...string) error {
	return invalidateTags(ctx, s, s.link.Tags(), tags)
}

// InvalidateTags is [Store.InvalidateTags] on the cache's Store. Without one, it reaches
// this cache's entries, and those in this process that were built from them.
func (c *Cache[K, V]) InvalidateTags(ctx context.Context, tags ...string) error {
	if c.closed() {
		return ErrClosed
	}
	return c.writer.wrote(len(tags), invalidateTags(ctx, c.cfg.Store, c.tags, tags))
}

func invalidateTags(ctx context.Context, store *Store, source tags.Source, names []string) error {
	ctx, cancel := writeContext(ctx, store)
	defer cancel()
	ids, invalid := tags.IDs(names)
	if invalid != nil {
		invalid = fmt.Errorf("levee: invalid tag: %w", invalid)
	}
	return errors.Join(invalid, writeError(store, source.Invalidate(ctx, ids)))
}

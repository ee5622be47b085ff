package operator

import (
	"context"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/remote"
	"github.com/levee/levee/internal/secreturl"
	"github.com/levee/levee/internal/tags"
)

// A tagging is a version's tags, and what a reader would make of them.
type tagging struct {
	Tags []tag `json:"tags"`
	// These are empty if it has no tags, and the reason also if they are current.
	TagsState  string `json:"tags_state,omitempty"`
	TagsReason string `json:"tags_reason,omitempty"`
}

type tag struct {
	Name string `json:"name"`
	// Binary is the exact name if that is not UTF-8, which a JSON string cannot hold.
	Binary      []byte `json:"name_base64,omitempty"`
	Invalidated bool   `json:"invalidated"`
}

// judgeTags does not fail. The log may be on a lost shard, or beyond the user's rights, and
// the rest of the record is still worth showing.
func (t Target) judgeTags(ctx context.Context, client redis.UniversalClient, found remote.Version) tagging {
	judged := tagging{Tags: []tag{}}
	if !found.Tagged {
		return judged
	}
	verdict, err := tags.Inspect(ctx, client, t.names().TagLog(), found.Names, found.Stamp)
	var g generation
	if err == nil {
		g, err = readGeneration(ctx, client, t.names().Tags())
	}

	for _, name := range found.Names {
		one := tag{Name: name, Invalidated: slices.Contains(verdict.Invalidated, name)}
		if !utf8.ValidString(name) {
			one.Binary = []byte(name)
		}
		judged.Tags = append(judged.Tags, one)
	}

	state, reason := "outdated", ""
	switch n := len(verdict.Invalidated); {
	case n == 1:
		reason = fmt.Sprintf("the tag %q was invalidated after its load began", verdict.Invalidated[0])
	case n > 1:
		reason = fmt.Sprintf("the tag %q and %d more were invalidated after its load began", verdict.Invalidated[0], n-1)
	case verdict.Lost:
		reason = "the log of tags is missing or damaged, so any tag may have been invalidated"
	case verdict.Forgotten:
		reason = "the log of tags does not reach back to its load: it has passed MaxTags, or was lost and begun again"
	case err != nil:
		state, reason = "unknown", "its tags cannot be checked: "+secreturl.Hide(err.Error(), t.URL, t.Prefix)
	case g.number == 0:
		state, reason = "unknown", "the generation of the tags is missing or cannot be read"
	case found.Stamp.Generation < g.number:
		reason = "it is of an earlier generation of the tags, which outdates every value that has any"
	default:
		state = "current"
	}
	judged.TagsState, judged.TagsReason = state, reason
	return judged
}

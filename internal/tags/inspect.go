package tags

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// A Verdict is what the Log says of one record. A reader refuses the record if any field is set.
type Verdict struct {
	// Lost says that the Log is missing or damaged. The next process to read it starts it
	// anew, with a floor above every stamp.
	Lost bool
	// Forgotten says that the floor has passed the record's stamp.
	Forgotten bool
	// Invalidated has the tags that the Log knows to have been invalidated since that stamp.
	Invalidated []string
}

// Inspect judges a record by the Log with the given key. It reads only the floor and the
// record's own tags, and uses neither script, as both repair the Log and put off its expiry.
func Inspect(ctx context.Context, client redis.Cmdable, key string, names []string, stamp Stamp) (Verdict, error) {
	numbers, floor, err := readExcerpt(ctx, client, key, names)
	if err != nil && !redis.HasErrorPrefix(err, "WRONGTYPE") {
		return Verdict{}, err
	}
	if len(floor) == 0 || floor[0].Member != "floor" {
		return Verdict{Lost: true}, nil
	}

	// A table that has only this much judges as a reader's would. It gets the floor
	// last, because that counts for every tag and would hide which of them it was.
	var v Verdict
	t := NewTable(len(names))
	for i, name := range names {
		t.young[digestOf(name)] = mark{number: int64(numbers[i])}
		if t.Stored(names[i:i+1], stamp, emptyQueue{}) == nil {
			v.Invalidated = append(v.Invalidated, name)
		}
	}
	t.floor = mark{number: int64(floor[0].Score)}
	v.Forgotten = t.Stored(nil, stamp, emptyQueue{}) == nil
	return v, nil
}

// readExcerpt returns each tag's number, or 0 if it has none, and the Log's first member.
func readExcerpt(ctx context.Context, client redis.Cmdable, key string, names []string) (numbers []float64, first []redis.Z, err error) {
	ids := make([]string, len(names))
	for i, name := range names {
		ids[i] = digestOf(name).id()
	}
	if len(ids) > 0 {
		if numbers, err = client.ZMScore(ctx, key, ids...).Result(); err != nil {
			return nil, nil, err
		}
	}
	// The floor comes second, so that it covers any tag that is forgotten in between.
	first, err = client.ZRangeWithScores(ctx, key, 0, 0).Result()
	return numbers, first, err
}

// An emptyQueue is that of a process that has invalidated nothing.
type emptyQueue struct{}

func (emptyQueue) AnyDeferred() bool    { return false }
func (emptyQueue) Deferred(string) bool { return false }

package contender

import (
	"context"
	"encoding/json"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/bench/internal/work"
)

// sampleHeader has the shape and length of the header in one of levee's records.
const sampleHeader = "1 1790000000000000 1790003600000000 1790003600000000 1790000000000000 3600000000 0 1234567890"

// openHMGet returns the floor for levee's allocations: it sends the command that
// levee sends for a Redis hit, and decodes the value. Whatever it allocates is
// taken off levee's count, so it avoids what a careful caller of go-redis can.
func openHMGet(_ context.Context, s Setup) (*Client, error) {
	client := s.goRedis()
	fill := func(ctx context.Context, key string) (work.Product, error) {
		p, err := s.DB.Load(ctx, key)
		if err != nil {
			return p, err
		}
		data, err := json.Marshal(p)
		if err != nil {
			return p, err
		}
		return p, client.HSet(ctx, key, headerField, sampleHeader, ValueField, data).Err()
	}
	return &Client{
		Get: func(ctx context.Context, key string) (work.Product, error) {
			// The HMGet method would allocate for each field's name, and constants do not.
			cmd := redis.NewSliceCmd(ctx, "hmget", key, headerField, ValueField, leaseField)
			// A pipeline would allocate more, and one command does not need it.
			if err := client.Process(ctx, cmd); err != nil {
				return work.Product{}, err
			}
			value, found := cmd.Val()[1].(string)
			if !found {
				return fill(ctx, key)
			}
			// The bytes are not copied, just as go-redis does not copy those of a GET.
			return decode(unsafe.Slice(unsafe.StringData(value), len(value)), nil)
		},
		Close: func() { _ = client.Close() },
	}, nil
}

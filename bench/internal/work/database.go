package work

import (
	"context"
	"database/sql"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// A Database stands in for the origin, and counts what reaches it. The zero
// value has every key and answers at once.
type Database struct {
	// Empty makes every key absent.
	Empty bool
	// Hold runs in each load after the row has been read.
	Hold func(ctx context.Context) error
	// Revision is that of every row.
	Revision atomic.Int64

	loads, running, peak atomic.Int64
}

// Load returns a key's row, or sql.ErrNoRows.
func (d *Database) Load(ctx context.Context, key string) (Product, error) {
	d.loads.Add(1)
	running := d.running.Add(1)
	defer d.running.Add(-1)
	for peak := d.peak.Load(); running > peak && !d.peak.CompareAndSwap(peak, running); {
		peak = d.peak.Load()
	}
	id, err := strconv.ParseInt(strings.TrimPrefix(key, KeyPrefix), 10, 64)
	if err != nil || d.Empty {
		return Product{}, sql.ErrNoRows
	}
	row := NewProduct(id, d.Revision.Load())
	if d.Hold != nil {
		if err := d.Hold(ctx); err != nil {
			return Product{}, err
		}
	}
	return row, nil
}

// Loads counts the calls of Load.
func (d *Database) Loads() int64 { return d.loads.Load() }

// Peak is the most calls that have run at once.
func (d *Database) Peak() int64 { return d.peak.Load() }

// Slow returns a Database whose loads take that long, or until their context ends.
func Slow(load time.Duration) *Database {
	return &Database{Hold: func(ctx context.Context) error {
		select {
		case <-time.After(load):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}}
}

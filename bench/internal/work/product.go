// Package work is what every contender caches: the value, its keys and the
// database behind them.
package work

import (
	"fmt"
	"strconv"
)

// A Product is the cached value. Its JSON is EncodedSize bytes for every key.
type Product struct {
	ID          int64  `json:"id"`
	Name        string `json:"name"`
	Description string `json:"description"`
	Category    string `json:"category"`
	Cents       int64  `json:"cents"`
	InStock     bool   `json:"in_stock"`
	Revision    int64  `json:"revision"`
}

const (
	// EncodedSize is the length of a Product's JSON at a revision below 10.
	EncodedSize = 189
	// KeyPrefix begins every key, which is how keys are recognised on the wire.
	KeyPrefix = "product:"
	// FirstID is the lowest id. It is large so that all ids have one width.
	FirstID = 100_000_000_000
)

// NewProduct allocates nothing, as its strings are constants: a load costs every
// contender next to nothing, and a value in memory is just the struct.
func NewProduct(id, revision int64) Product {
	return Product{
		ID:          id,
		Name:        "Cast iron skillet, 26 cm",
		Description: "Pre-seasoned, with two pouring spouts and a second grip.",
		Category:    "kitchen",
		Cents:       1000 + id%9000,
		InStock:     true,
		Revision:    revision,
	}
}

// A Key is a cache key with the id that its value must have.
type Key struct {
	Text string
	ID   int64
}

// NewKey returns the key of a product.
func NewKey(id int64) Key { return Key{KeyPrefix + strconv.FormatInt(id, 10), id} }

// Check compares the whole result of a read with the key's first revision.
func (k Key) Check(p Product, err error) error {
	switch {
	case err != nil:
		return fmt.Errorf("reading %s: %w", k.Text, err)
	case p != NewProduct(k.ID, 0):
		return fmt.Errorf("reading %s gave %+v", k.Text, p)
	}
	return nil
}

// Texts returns the text of each key.
func Texts(keys []Key) []string {
	texts := make([]string, len(keys))
	for i, key := range keys {
		texts[i] = key.Text
	}
	return texts
}

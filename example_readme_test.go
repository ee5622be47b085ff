package levee_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/levee/levee"
)

func Example() {
	store, err := levee.OpenStore("redis://localhost:6379", levee.StoreConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	// At most five queries at once, in all processes together.
	origin, err := levee.NewOrigin(levee.OriginConfig{Name: "shop", FleetMaxLoads: 5, Store: store})
	if err != nil {
		log.Fatal(err)
	}
	defer origin.Close()

	prices, err := levee.New(levee.Config[int64, string]{
		Name: "price", Store: store, Origin: origin,
		TTL: time.Minute, StaleWhileRevalidate: time.Minute, StaleIfError: time.Hour,
		Load: func(ctx context.Context, id int64) (price string, err error) {
			err = db.QueryRowContext(ctx, "SELECT price FROM products WHERE id = ?", id).Scan(&price)
			return price, err
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer prices.Close()

	fmt.Println(prices.Get(context.Background(), 42))
}

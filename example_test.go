package levee_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"log"
	"time"

	"github.com/levee/levee"
)

var db *sql.DB

// Without a Store, a cache lives in one process.
func ExampleNew() {
	lengths, err := levee.New(levee.Config[string, int]{
		Name: "lengths",
		TTL:  time.Minute,
		Load: func(_ context.Context, word string) (int, error) { return len(word), nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer lengths.Close()

	for range 2 {
		result, err := lengths.Lookup(context.Background(), "levee")
		fmt.Println(result.Value, result.Source, err)
	}
	// Output:
	// 5 origin <nil>
	// 5 local <nil>
}

func ExampleCache_GetMany() {
	squares, err := levee.New(levee.Config[int, int]{
		Name: "squares",
		TTL:  time.Minute,
		LoadMany: func(_ context.Context, keys []int) (map[int]int, error) {
			fmt.Println("loading", keys)
			found := make(map[int]int)
			for _, n := range keys {
				if n >= 0 { // a key that is left out is not found
					found[n] = n * n
				}
			}
			return found, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer squares.Close()

	fmt.Println(squares.GetMany(context.Background(), []int{1, 2}))
	fmt.Println(squares.GetMany(context.Background(), []int{-1, 2, 3}))
	// Output:
	// loading [1 2]
	// map[1:1 2:4] <nil>
	// loading [-1 3]
	// map[2:4 3:9] <nil>
}

func ExampleCache_Invalidate() {
	var prices *levee.Cache[int64, string] // from levee.New
	ctx := context.Background()

	if _, err := db.ExecContext(ctx, "UPDATE products SET price = ? WHERE id = ?", "9.90", 42); err != nil {
		log.Fatal(err)
	}
	if err := prices.Invalidate(ctx, 42); errors.Is(err, levee.ErrDeferred) {
		log.Print(err) // applied here, and sent when Redis is back
	} else if err != nil {
		log.Fatal(err)
	}
}

func ExampleFilter() {
	_ = &levee.Filter[int64]{
		Keys: func(ctx context.Context) iter.Seq2[int64, error] {
			return func(yield func(int64, error) bool) {
				rows, err := db.QueryContext(ctx, "SELECT id FROM products")
				if err != nil {
					yield(0, err)
					return
				}
				defer rows.Close()
				for rows.Next() {
					var id int64
					if err := rows.Scan(&id); !yield(id, err) {
						return
					}
				}
				if err := rows.Err(); err != nil {
					yield(0, err) // or a partial scan would pass for a whole one
				}
			}
		},
	}
}

// Command service is a small shop with many tenants, which reads MySQL or MariaDB through
// levee. It creates its table if that is missing.
//
//	export SERVICE_MYSQL='user:password@tcp(localhost:3306)/shop' LEVEE_REDIS=redis://localhost:6379
//	go run ./examples/service
//
// Create a product, and read it by id, by slug and on a list page:
//
//	curl -X PUT localhost:8080/products/1 -d '{"name": "Sandbag", "price_cents": 450, "slug": "sandbag", "category": "flood"}'
//	curl -i localhost:8080/products/1
//	curl localhost:8080/slugs/sandbag
//	curl localhost:8080/categories/flood   # a full page has "next", to give as ?after=
//
// Change it, buy it and delete it, and read it again after each step:
//
//	curl -X PATCH localhost:8080/products/1 -d '{"price_cents": 500}'
//	curl -X PATCH localhost:8080/products/1 -d '{"slug": "bag", "category": "garden"}'
//	curl -X POST localhost:8080/checkout/1
//	curl -X DELETE localhost:8080/products/1
//
// Those requests are for the tenant "default". Another has products of its own:
//
//	curl -H 'X-Tenant: acme' localhost:8080/products/1
//
// To see what was loaded, open http://localhost:8080/debug/levee or ask for the metrics:
//
//	curl -s localhost:8080/metrics | grep ^levee_cache_loads_total
//
// Start as many as you like with other values of -listen: they share one budget.
// There is no authentication, so it listens on loopback unless told otherwise.
//
// Read shop.go first, for the caches, and then writes.go, for what each write invalidates.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	_ "github.com/go-sql-driver/mysql"

	"github.com/levee/levee"
)

// budget is the most queries that all processes together run at once.
const budget = 4

func main() {
	addr := flag.String("listen", "127.0.0.1:8080", "the `address` to serve on")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal does not wait

	listener, err := net.Listen("tcp", *addr)
	if err == nil {
		err = run(ctx, listener, os.Getenv("SERVICE_MYSQL"), os.Getenv("LEVEE_REDIS"), slog.Default())
	}
	if err != nil {
		slog.Error("the service failed", "error", err)
		os.Exit(1)
	}
}

// run serves until ctx ends. The deferred calls then close each part before those
// that it uses: the caches, the origin, the store and the pools.
func run(ctx context.Context, listener net.Listener, dsn, redisURL string, log *slog.Logger) (err error) {
	defer listener.Close()
	if dsn == "" || redisURL == "" {
		return errors.New("set SERVICE_MYSQL and LEVEE_REDIS")
	}
	db, err := sql.Open("mysql", dsn)
	if err != nil {
		return err
	}
	defer db.Close()
	// A filter's scan has a permit of its own, so it needs a connection of its own.
	scans, err := sql.Open("mysql", dsn)
	if err != nil {
		return err
	}
	defer scans.Close()
	scans.SetMaxIdleConns(0)
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return fmt.Errorf("creating the table: %w", err)
	}

	// Nothing waits for Redis: the service starts and works without it.
	store, err := levee.OpenStore(redisURL, levee.StoreConfig{Logger: log})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }() // it reports invalidations that are lost

	origin, err := levee.NewOrigin(levee.OriginConfig{
		Name: "shop", Store: store, FleetMaxLoads: budget, Timeout: 3 * time.Second, Logger: log,
		// A run of taken slugs must not open the breaker and stop everyone's writes.
		IsFailure: func(err error) bool { return !errors.Is(err, errSlugTaken) },
	})
	if err != nil {
		return err
	}
	defer origin.Close()
	origin.LimitPool(db) // the server counts idle connections too

	shop, err := newShop(table{db, scans}, store, origin, log)
	if err != nil {
		return err
	}
	defer shop.Close()
	dashboard := shop.dashboard()
	defer dashboard.Close()

	mux := shop.routes()
	mux.Handle("GET /metrics", shop.metrics())
	mux.Handle("GET /debug/levee", dashboard)

	log.Info("listening", "address", listener.Addr().String())
	return serve(ctx, listener, mux)
}

// serve lets the requests under way finish when ctx ends, so that each commit is
// followed by its invalidation.
func serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadTimeout: 5 * time.Second, WriteTimeout: 15 * time.Second, IdleTimeout: time.Minute}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
	defer cancel()
	return server.Shutdown(draining)
}

// Command service is one process of a fleet, with one cache. It takes JSON-RPC calls
// on its standard input, and closes the cache and ends when that input does.
//
// It is built against the released library too, so it may use only the public API
// that the release has.
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"log"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"time"

	"github.com/levee/levee"
)

var (
	redisURL    = flag.String("redis", "", "URL of Redis")
	databaseURL = flag.String("database", "", "URL of the test's database")
	withFilter  = flag.Bool("filter", false, "give the cache a Filter")
	budget      = flag.Int("budget", 0, "FleetMaxLoads")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	closeAtEnd := func(c io.Closer) { err = errors.Join(err, c.Close()) }

	// The tests hold loads for as long as they need, and may run on a busy machine,
	// so nothing here may end because time has passed.
	store, err := levee.OpenStore(*redisURL, levee.StoreConfig{Timeout: 10 * time.Second, LeaseTTL: time.Minute})
	if err != nil {
		return err
	}
	defer closeAtEnd(store)
	origin, err := levee.NewOrigin(levee.OriginConfig{
		Name: "db", Store: store, FleetMaxLoads: *budget, MaxWait: levee.Off, Timeout: levee.Off,
	})
	if err != nil {
		return err
	}
	defer closeAtEnd(origin)

	db := database{url: *databaseURL}
	cfg := levee.Config[string, Row]{
		// The name needs escaping, which both builds must do alike.
		Name: "shop rows", Version: "v1", Store: store, Origin: origin, Load: db.load, LoadMany: db.loadMany,
		// A local copy never expires in a test, so only news of a write can remove it.
		TTL: time.Hour, NotFoundTTL: time.Hour, LocalTTL: levee.Off,
	}
	if *withFilter {
		cfg.Filter = &levee.Filter[string]{Keys: db.keys}
	}
	cache, err := levee.New(cfg)
	if err != nil {
		return err
	}
	defer closeAtEnd(cache)
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	if err := cache.WaitSynced(ctx); err != nil {
		return err
	}

	server := rpc.NewServer()
	if err := server.Register(&Service{cache, origin}); err != nil {
		return err
	}
	server.ServeCodec(jsonrpc.NewServerCodec(struct {
		io.ReadCloser
		io.Writer
	}{os.Stdin, os.Stdout}))
	return nil
}

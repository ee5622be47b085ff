// Command bench compares levee with its peers and with bare floors, on a Redis
// that it starts itself, and prints Markdown.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/levee/levee/bench/internal/measure"
	"github.com/levee/levee/internal/scratch"
)

func main() {
	o, err := parseFlags(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, o, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// run fails for a measurement that could not be made, and not for a missed target.
func run(ctx context.Context, o options, out, progress io.Writer) (err error) {
	redis, err := scratch.StartRedis(ctx)
	if err != nil {
		return err
	}
	defer redis.Close()
	if err := describe(ctx, out, redis, o.Config); err != nil {
		return err
	}
	profiles, err := startProfiles(o.cpuProfile, o.memProfile)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, profiles.stop()) }()
	o.AtFullTier = profiles.writeHeap

	lab := measure.NewLab(o.Config, redis, out)
	for _, m := range measure.All {
		if ctx.Err() != nil || len(o.measurements) > 0 && !slices.Contains(o.measurements, m.Name) {
			continue
		}
		start := time.Now()
		err = errors.Join(err, lab.Run(ctx, m))
		fmt.Fprintf(progress, "(%s took %.1f s)\n", m.Name, time.Since(start).Seconds())
	}
	lab.Targets.Print(out)
	return errors.Join(err, ctx.Err())
}

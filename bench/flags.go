package main

import (
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/measure"
)

type options struct {
	measure.Config
	measurements           []string
	cpuProfile, memProfile string
}

const (
	maxRounds = 100
	maxStores = 1000 // each takes a few connections, of the server's 10,000
	// The delay of every write at every Store is kept in memory.
	maxWriteRate = 10_000
	// With room to spare in every local tier, no read of the keys is a miss.
	maxKeys = contender.LocalSize / 2
)

// parseFlags reports its own errors to stderr.
func parseFlags(args []string, stderr io.Writer) (options, error) {
	o := options{Config: measure.Defaults()}
	var measurements, contenders []string
	for _, m := range measure.All {
		measurements = append(measurements, m.Name)
	}
	for _, c := range slices.Concat(contender.Libraries, contender.Floors) {
		contenders = append(contenders, c.Name)
	}

	f := flag.NewFlagSet("bench", flag.ContinueOnError)
	f.SetOutput(stderr)
	f.Func("measure", "comma-separated `names` (default all): "+strings.Join(measurements, ", "), list(&o.measurements, oneOf(measurements)))
	f.Func("contenders", "comma-separated `names` (default all): "+strings.Join(contenders, ", "), list(&o.Contenders, oneOf(contenders)))
	f.Func("stores", fmt.Sprintf("comma-separated `sizes` of the fleet (default %v)", o.Stores), list(&o.Stores, fleetSize))
	f.Func("ledger-stores", fmt.Sprintf("comma-separated `sizes` of the fleet in ledger (default %v)", o.LedgerStores), list(&o.LedgerStores, fleetSize))
	f.Func("write-stores", fmt.Sprintf("comma-separated `sizes` of the fleet in write-load (default %v)", o.WriteStores), list(&o.WriteStores, fleetSize))
	f.Func("large-stores", fmt.Sprintf("comma-separated `sizes` of the fleet in large-write (default %v)", o.LargeStores), list(&o.LargeStores, fleetSize))
	f.IntVar(&o.WriteRate, "write-rate", o.WriteRate, "writes a second in write-load")
	f.IntVar(&o.LargeWrite, "large-write", o.LargeWrite, "keys in the one Invalidate of large-write")
	f.IntVar(&o.Rounds, "rounds", o.Rounds, "number of rounds")
	f.DurationVar(&o.Length, "length", o.Length, "time for each contender in a round")
	f.IntVar(&o.Keys, "keys", o.Keys, "keys in the measurements of hits")
	f.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile to `file`")
	f.StringVar(&o.memProfile, "memprofile", "", "write a heap profile to `file`")
	err := f.Parse(args)
	switch {
	case err != nil:
		return o, err
	case f.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", f.Arg(0))
	case o.Rounds < 1 || o.Rounds > maxRounds:
		err = fmt.Errorf("-rounds must be from 1 to %d", maxRounds)
	case o.Length < time.Millisecond || o.Length > measure.MaxLength:
		err = fmt.Errorf("-length must be from 1ms to %v", measure.MaxLength)
	case o.Keys < 1 || o.Keys > maxKeys:
		err = fmt.Errorf("-keys must be from 1 to %d", maxKeys)
	case o.WriteRate < 1 || o.WriteRate > maxWriteRate:
		err = fmt.Errorf("-write-rate must be from 1 to %d", maxWriteRate)
	case o.LargeWrite < 1 || o.LargeWrite > maxKeys:
		err = fmt.Errorf("-large-write must be from 1 to %d", maxKeys)
	default:
		return o, nil
	}
	fmt.Fprintln(stderr, err)
	return o, err
}

func list[T any](into *[]T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		*into = nil
		for item := range strings.SplitSeq(text, ",") {
			value, err := parse(item)
			if err != nil {
				return err
			}
			*into = append(*into, value)
		}
		return nil
	}
}

func oneOf(known []string) func(string) (string, error) {
	return func(name string) (string, error) {
		if !slices.Contains(known, name) {
			return "", fmt.Errorf("unknown name %q", name)
		}
		return name, nil
	}
}

func fleetSize(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 2 || n > maxStores {
		return 0, fmt.Errorf("a size must be from 2 to %d", maxStores)
	}
	return n, nil
}

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/levee/levee/internal/gateway"
	"github.com/levee/levee/internal/operator"
	"github.com/levee/levee/internal/secreturl"
)

const (
	redisVariable    = "LEVEE_REDIS"
	operatorPatience = 5 * time.Second
)

// operatorCommands are the commands that act on the Redis of a running fleet.
func operatorCommands() []*cobra.Command {
	return []*cobra.Command{checkCommand(), inspectCommand(), invalidateCommand(), budgetCommand()}
}

// redisFlags adds the flags that name a Redis and a prefix, and returns what reads them.
func redisFlags(cmd *cobra.Command) func() operator.Target {
	// The variable is not the flag's default, which --help would print.
	url := cmd.Flags().String("redis", "", "the fleet's Redis, as a `URL` (default $"+redisVariable+")")
	prefix := cmd.Flags().String("prefix", "levee", "the fleet's key `prefix`")
	return func() operator.Target {
		t := operator.Target{URL: *url, Prefix: cmp.Or(*prefix, "levee"), Patience: operatorPatience}
		// An empty --redis "$STAGING" must not fall back to another fleet.
		if !cmd.Flags().Changed("redis") {
			t.URL = os.Getenv(redisVariable)
		}
		return t
	}
}

// targetFlags adds the flags that say where a fleet is, and returns what reads them. locate
// finds a name in a config file, which also gives a cache's replica lag.
func targetFlags(
	cmd *cobra.Command, locate func(file, name string) (gateway.Location, error),
) func(name string) (_ operator.Target, lag time.Duration, _ error) {
	fromFlags := redisFlags(cmd)
	file := cmd.Flags().String("config", "", "take both from this `FILE` of levee serve")
	cmd.MarkFlagsMutuallyExclusive("config", "redis")
	cmd.MarkFlagsMutuallyExclusive("config", "prefix")

	return func(name string) (operator.Target, time.Duration, error) {
		t := fromFlags()
		if cmd.Flags().Changed("config") {
			at, err := locate(*file, name)
			t.URL, t.Prefix = at.RedisURL, at.Prefix
			return t, at.ReplicaLag, err
		}
		if t.URL == "" {
			return t, 0, errors.New("give the Redis URL with --redis, or in " + redisVariable + ", or a file with --config")
		}
		return t, 0, nil
	}
}

func inspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inspect [CACHE KEY]",
		Short: "List the caches, or show what Redis holds for a key, and change nothing",
		Long: `List the caches, or show what Redis holds for a key, and change nothing.

A key has one block for each Version, with +tags after it if the cache has Tags. Times are by
the clock of Redis, and the TTL is the one after jitter. Local copies are not shown. A key with
no record, or a damaged one, is not an error. A value's state is one of:

  fresh     within its TTL
  stale     past its TTL, and within its stale window
  expired   past both, and not yet removed
  outdated  the whole cache or one of its tags has been invalidated since, or the log of tags
            is lost or no longer reaches back to its load
  damaged   it fails its checksum or lacks a part, so a reader loads the key again
  unknown   Redis has lost the generation of the cache or of the tags, or the log of tags
            cannot be read

The lease is a process's right to fill the record. It is held during a load, expired if its
holder stopped renewing it, and outdated if the whole cache has been invalidated since.`,
		Example: `  levee inspect --redis redis://localhost:6379
  levee inspect order-total u42
  levee inspect order-total u42 --value --json`,
	}
	target := targetFlags(cmd, gateway.Locate)
	withValues := cmd.Flags().Bool("value", false, "also print the value of each version")
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) != 0 && len(args) != 2:
			return errors.New("inspect takes a cache's name and one key, or no argument to list the caches")
		case len(args) == 0 && *withValues:
			return errors.New("--value needs a cache's name and one key")
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			t, _, err := target("")
			if err != nil {
				return err
			}
			return listCaches(cmd, t, *asJSON)
		}
		t, _, err := target(args[0])
		if err != nil {
			return err
		}
		t.Cache = args[0]
		report, err := operator.Inspect(cmd.Context(), t, args[1], *withValues)
		if err != nil {
			return err
		}
		if key := args[1]; secreturl.HasPassword(key) { // as when --redis was forgotten before a URL
			report.Key, report.RedisKey = secreturl.Hide(report.Key, key), secreturl.Hide(report.RedisKey, key)
		}
		if *asJSON {
			return report.WriteJSON(cmd.OutOrStdout())
		}
		return report.WriteText(cmd.OutOrStdout())
	}
	return cmd
}

func listCaches(cmd *cobra.Command, t operator.Target, asJSON bool) error {
	caches, err := operator.ListCaches(cmd.Context(), t)
	if err != nil {
		return err
	}
	if asJSON {
		return caches.WriteJSON(cmd.OutOrStdout())
	}
	return caches.WriteText(cmd.OutOrStdout())
}

func invalidateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "invalidate (CACHE KEY... | CACHE --all | --tag TAG)",
		Short: "Clear keys, a whole cache or tags in every process of the fleet",
		Long: `Clear keys, a whole cache or tags in every process of the fleet.

It clears every version, and outdates loads that have begun. Naming a key also adds it to the
cache's filter, so do that after inserting a row by hand. Put -- before keys that begin with a dash.

Exit code 0 means that Redis has acknowledged every write, not that the keys were cached.
A write that fails is retried for 5 seconds. Running the command again is safe.`,
		Example: `  levee invalidate order-total u42 u43 --redis redis://localhost:6379
  levee invalidate order-total --all
  levee invalidate --tag product:7 --tag category:tools`,
	}
	target := targetFlags(cmd, gateway.Locate)
	all := cmd.Flags().Bool("all", false, "clear every key of the cache")
	lag := cmd.Flags().Duration("replica-lag", 0, "the cache's ReplicaLag, if processes of format 1 load it from a replica")
	tags := cmd.Flags().StringArray("tag", nil, "clear the entries of every cache that have this `TAG`; repeat it for more")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(*tags) > 0:
			return refuseBesideTags(cmd, args, *all)
		case len(args) == 0 || len(args) == 1 && !*all:
			return errors.New("invalidate takes a cache's name, and then keys or --all; or --tag alone")
		case len(args) > 1 && *all:
			return errors.New("invalidate takes keys or --all, not both")
		case *lag < 0 || *lag > 24*time.Hour:
			return errors.New("--replica-lag must be from 0 to 24h")
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(*tags) > 0 {
			t, _, err := target("")
			if err != nil {
				return err
			}
			return invalidateTags(cmd, t, *tags)
		}
		t, configuredLag, err := target(args[0])
		if err != nil {
			return err
		}
		t.Cache = args[0]
		keys, what := args[1:], "every key"
		if *all {
			err = operator.InvalidateAll(cmd.Context(), t)
		} else {
			err = operator.Invalidate(cmd.Context(), t, max(*lag, configuredLag), keys)
			if what = "1 key"; len(keys) > 1 {
				what = fmt.Sprintf("%d keys", len(keys))
			}
		}
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "Invalidated %s of %q.\n", what, t.Cache)
		}
		return err
	}
	return cmd
}

func refuseBesideTags(cmd *cobra.Command, args []string, all bool) error {
	switch {
	case all:
		return errors.New("invalidate takes --tag or --all, not both")
	case len(args) > 0:
		return errors.New("--tag takes no cache's name or key, as a tag reaches every cache; give each tag its own --tag")
	case cmd.Flags().Changed("replica-lag"):
		return errors.New("--replica-lag is for keys; with --tag, each cache applies its own ReplicaLag")
	}
	return nil
}

func invalidateTags(cmd *cobra.Command, t operator.Target, tags []string) error {
	tags = slices.Compact(slices.Sorted(slices.Values(tags)))
	if err := operator.InvalidateTags(cmd.Context(), t, tags); err != nil {
		return err
	}
	what := "1 tag"
	if len(tags) > 1 {
		what = fmt.Sprintf("%d tags", len(tags))
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Invalidated %s in every cache.\n", what)
	return nil
}

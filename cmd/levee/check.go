package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/levee/levee/internal/operator"
)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Try all that levee needs of a Redis, and say how to mend what it lacks",
		Long: `Try all that levee needs of a Redis, and say how to mend what it lacks.

Give it the URL and the prefix that your service will use. On each master it tries the
connection, every command that levee calls, pub/sub, and whether a value can be stored.

A problem keeps levee from working, and makes the exit code 1. A warning costs only a feature,
or is advice about the eviction policy or the round trip, and leaves it at 0.`,
		Example: `  levee check --redis redis://localhost:6379
  levee check --redis redis+cluster://host1:6379,host2:6379 --prefix shop`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("check takes no arguments; give the URL with --redis")
			}
			return nil
		},
	}
	target := redisFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		t := target()
		if t.URL == "" {
			return errors.New("give the Redis URL with --redis, or in " + redisVariable)
		}
		return operator.Check(cmd.Context(), t, cmd.OutOrStdout())
	}
	return cmd
}

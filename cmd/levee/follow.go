package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/levee/levee/internal/gateway"
)

func followCommand() *cobra.Command {
	var (
		file       string
		printSetup bool
	)
	opts := gateway.Options{Log: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	cmd := &cobra.Command{
		Use:   "follow --config FILE",
		Short: "Invalidate a fleet's caches from the changes in its database",
		Long: "Invalidate a fleet's caches from the changes in its database, whoever makes them.\n\n" +
			"The file is that of levee serve, with follow in an origin and invalidate_on in its caches.\n" +
			"Here a cache needs nothing else. Any number of processes may run, and one is active.",
		Example: `  levee follow --config levee.yaml --print-setup > setup.sql
  levee follow --config levee.yaml
  levee follow --config levee.yaml --listen 127.0.0.1:8081`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) > 0 || file == "":
				return errors.New("give --config FILE; see levee follow --help")
			case printSetup:
				return gateway.PrintSetup(cmd.Context(), file, cmd.OutOrStdout())
			}
			opts.Ready = func(url string) {
				if fmt.Fprintln(cmd.OutOrStdout(), "Following"); url != "" {
					fmt.Fprintf(cmd.OutOrStdout(), "Metrics: %s/metrics\n", url)
				}
			}
			return gateway.Follow(cmd.Context(), file, opts)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&file, "config", "", "read Redis, the origins and the rules from this YAML `FILE`")
	flags.BoolVar(&printSetup, "print-setup", false, "print the SQL that an administrator must run first, and then exit")
	flags.StringVar(&opts.Listen, "listen", "", "serve /metrics on this `HOST:PORT`, with the gateway's rules for access")
	return cmd
}

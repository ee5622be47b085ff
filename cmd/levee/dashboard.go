package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/levee/levee/internal/gateway"
)

func dashboardCommand() *cobra.Command {
	var fleet gateway.Fleet
	opts := gateway.Options{Log: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	cmd := &cobra.Command{
		Use:   "dashboard (--redis URL | --config FILE)",
		Short: "Serve a live page about every process on one Redis",
		Long: "Serve a live page about every process on one Redis and prefix, at /dashboard/.\n\n" +
			"An address other than loopback needs a token, from " + gateway.TokenVariable + " or the config file.",
		Example: `  levee dashboard --redis redis://localhost:6379
  LEVEE_TOKEN=... levee dashboard --config levee.yaml --listen :8090`,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	target := redisFlags(cmd)
	flags.StringVar(&fleet.File, "config", "", "take both, the tokens and the certificate from this `FILE` of levee serve")
	flags.StringVar(&opts.Listen, "listen", "127.0.0.1:8090", "listen on this `HOST:PORT`")
	flags.BoolVar(&fleet.HideKeys, "hide-keys", false, "leave out the text of keys and of errors")
	cmd.MarkFlagsMutuallyExclusive("config", "redis")
	cmd.MarkFlagsMutuallyExclusive("config", "prefix")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t := target()
		if len(args) > 0 || t.URL == "" && fleet.File == "" {
			return errors.New("give the Redis URL with --redis, or in " + redisVariable + ", or a file with --config")
		}
		fleet.RedisURL, fleet.Prefix = t.URL, t.Prefix
		opts.Ready = func(url string) {
			fmt.Fprintf(cmd.OutOrStdout(), "Listening on %s\nDashboard:   %[1]s/dashboard/\n", url)
		}
		return gateway.Dashboard(cmd.Context(), fleet, opts)
	}
	return cmd
}

package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/levee/levee/internal/gateway"
)

func serveCommand() *cobra.Command {
	var (
		file        string
		demo, check bool
	)
	opts := gateway.Options{Log: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	opts.Ready = func(url string) {
		fmt.Printf("Listening on %s\nDashboard:   %[1]s/dashboard/\n", url)
		if demo {
			fmt.Printf("Try:         curl -i %s/v1/order-total/u7\n", url)
		}
		if demo && !opts.NoTraffic {
			fmt.Println("The demo makes traffic of its own; --no-traffic turns that off.")
		}
	}
	cmd := &cobra.Command{
		Use:   "serve (--config FILE | --demo)",
		Short: "Serve SQL queries over HTTP through a read-through cache",
		Long: "Serve SQL queries over HTTP through a read-through cache, within each database's budget.\n\n" +
			"An address other than loopback needs a token, from " + gateway.TokenVariable + " or the config file.",
		Example: `  levee serve --demo
  levee serve --config levee.yaml --check
  levee serve --config levee.yaml
  LEVEE_TOKEN=... levee serve --config levee.yaml --listen :8080`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) > 0 || demo == (file != ""):
				return errors.New("give either --config FILE or --demo; see levee serve --help")
			case check && demo:
				return errors.New("--check is for a --config FILE")
			case opts.NoTraffic && !demo:
				return errors.New("--no-traffic is for --demo")
			case check:
				if err := gateway.Check(cmd.Context(), file, opts); err != nil {
					return err
				}
				fmt.Fprintln(cmd.OutOrStdout(), "The config is valid, and every query prepares.")
				return nil
			case demo:
				return gateway.Demo(cmd.Context(), opts)
			}
			return gateway.Serve(cmd.Context(), file, opts)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&file, "config", "", "read Redis, the origins and the caches from this YAML `FILE`")
	flags.BoolVar(&check, "check", false, "validate the file and prepare its queries, and then exit")
	flags.BoolVar(&demo, "demo", false, "serve sample orders from an embedded database and Redis, with some traffic")
	flags.BoolVar(&opts.NoTraffic, "no-traffic", false, "have the demo make no reads of its own")
	flags.StringVar(&opts.Listen, "listen", "127.0.0.1:8080", "listen on this `HOST:PORT`")
	return cmd
}

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"

	"github.com/levee/levee/internal/drill"
	"github.com/levee/levee/internal/drill/htmlreport"
)

const workerName = "drill-worker"

func drillCommand() *cobra.Command {
	var opts drill.Options
	var html string
	var slow time.Duration
	report := &drill.Report{Out: os.Stdout, Err: os.Stderr, Terminal: isatty.IsTerminal(os.Stderr.Fd())}
	cmd := &cobra.Command{
		Use:   "drill [scenario...]",
		Short: "Make a cache fail, and compare strategies side by side",
		Long: "Make a cache fail in front of a small database, and compare strategies side by side.\n\n" +
			"Scenarios: " + strings.Join(drill.ScenarioNames(), ", ") + ". With none named, all are run.\nTo play a trace of your own, use replay.\n\n" +
			"Strategies:\n" + drill.StrategyList() + "\nThe report that --html writes says what each strategy and column is.",
		Example: `  levee drill
  levee drill stampede --real --html report.html
  levee drill outage --real --freeze --strategy levee --json
  levee drill outage --slow`,
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			opts.Scenarios, opts.Worker = args, []string{self, workerName}
			if cmd.Flags().Changed("slow") {
				opts.Slow = &slow
			}
			if cmd.Flags().Changed("html") {
				return drillToPage(cmd.Context(), opts, report, html)
			}
			err = drill.Run(cmd.Context(), opts, report)
			return errors.Join(err, report.Close(err == nil))
		},
	}
	cmd.AddCommand(replayCommand(&opts, report))

	shared := cmd.PersistentFlags()
	shared.BoolVar(&opts.Real, "real", false, "start a scratch redis-server and MariaDB or MySQL from PATH or /usr/sbin, for whichever has no URL")
	shared.StringVar(&opts.RedisURL, "redis", "", "use your Redis at this `URL` (redis:// or rediss://, a single server)")
	shared.Var(decimalFlag(&opts.Procs, 4), "procs", "worker processes, up to 64")
	shared.BoolVar(&report.JSON, "json", false, "print the rows as one JSON array")

	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&opts.DBURL, "db", "", "use, and overload, your database at this `URL` (mysql:// or postgres://)")
	flags.StringSliceVar(&opts.Strategies, "strategy", nil, "run only the strategies with these `names`")
	flags.Var(decimalFlag(&opts.Rows, 100_000), "rows", "orders in the table, up to 100,000,000; more make a load slower")
	flags.Var(decimalFlag(&opts.Budget, 5), "budget", "loads that levee may run at once, and connections that the drill's database allows; up to 100, and below 64 for crowd")
	flags.Var(decimalFlag(&opts.Callers, 3000), "callers", "callers in all processes together, in stampede; up to 100,000")
	flags.Var(decimalFlag(&opts.Absent, 20_000), "absent", "reads of absent users in all processes together, in penetration; up to 100,000")
	flags.Var(decimalFlag(&opts.Rate, 1000), "rate", "reads a second in all processes together, in scenarios with steady traffic; up to 100,000")
	flags.BoolVar(&opts.Freeze, "freeze", false, "freeze Redis instead of killing it, in outage")
	flags.DurationVar(&slow, "slow", 0, "add this `delay`, from 1ms to 5s, to each round trip to Redis instead of killing it, in outage; above 250ms every call times out")
	flags.Lookup("slow").NoOptDefVal = drill.DefaultSlow.String()
	flags.StringVar(&html, "html", "", "also write the results, with timelines, to this `FILE` as one self-contained page; a regular file or a new name, in a directory that you can write to")
	return cmd
}

// drillToPage touches the file only once the whole run has succeeded.
func drillToPage(ctx context.Context, opts drill.Options, report *drill.Report, path string) error {
	// If the name is forgotten, the flag takes the next word for it.
	if path == "" || strings.HasPrefix(path, "-") || slices.Contains(drill.ScenarioNames(), path) {
		return fmt.Errorf("--html needs the name of a file, such as report.html, and got %q", path)
	}
	page, err := htmlreport.New(path, report)
	if err != nil {
		return fmt.Errorf("--html: %w", err)
	}
	err = drill.Run(ctx, opts, page)
	if err == nil {
		err = ctx.Err() // an interrupt during the clean-up
	}
	if err == nil {
		if err = page.Save(); err != nil {
			err = fmt.Errorf("--html: %w", err)
		}
	}
	return errors.Join(err, report.Close(err == nil))
}

func replayCommand(opts *drill.Options, report *drill.Report) *cobra.Command {
	var replay drill.ReplayOptions
	cmd := &cobra.Command{
		Use:   "replay FILE",
		Short: "Read a trace of your own, one key a line, and show the hit ratio of each tier",
		Long: `Read a trace of your own through levee, and show the hit ratio of each tier. Every key
exists and loads at once, and Jitter and RefreshAhead are off.

Each line is one key, byte for byte, without the spaces and tabs around it. There are no
headers, comments or columns. CRLF, a BOM (UTF-8 or UTF-16), blank lines and a missing last
newline change nothing. A key over 1,024 bytes, or with a NUL or CR in it, is an error that
names its line. A file needs at least one key, and is streamed. A regular file is checked
before the replay starts, and a pipe such as /dev/stdin as it is read.`,
		Example: "  levee drill replay keys.txt --real --local-size 5000",
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("html") {
				return errors.New("--html is for scenarios, as a replay has no timeline: use its table or --json")
			}
			if len(args) != 1 {
				return errors.New("replay takes one file, with one key a line")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			replay.File, opts.Worker = args[0], []string{self, workerName}
			row, err := drill.Replay(cmd.Context(), *opts, replay, report)
			if err == nil {
				report.Replayed(row)
			}
			return errors.Join(err, report.Close(err == nil))
		},
	}
	cmd.Flags().DurationVar(&replay.TTL, "ttl", 24*time.Hour, "TTL of each value, by the clock of the replay and not of the trace")
	cmd.Flags().Var(decimalFlag(&replay.LocalSize, 100_000), "local-size", "values in the local tier of each process, up to 100,000,000")
	// The flag is known here only so that its refusal can give a reason.
	cmd.Flags().String("html", "", "")
	cmd.Flags().Lookup("html").Hidden = true
	return cmd
}

// workerCommand is what a drill runs in each of its worker processes.
func workerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    workerName,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return drill.Work(cmd.Context(), os.Stdin, os.Stdout)
		},
	}
}

// Command levee reproduces cache failures and shows their cure, serves SQL queries
// through the cache, checks a Redis, inspects and invalidates what a fleet has cached,
// and steers its budget.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/levee/levee/internal/gateway"
	"github.com/levee/levee/internal/secreturl"
)

// exitInterrupted is what shells report for Ctrl-C.
const exitInterrupted = 130

// signalEcho is how long a further signal counts as the same one. timeout(1), for
// one, signals both the process and its group.
const signalEcho = time.Second

func main() { os.Exit(run()) }

func run() int {
	logging.Disable() // go-redis would report every failed dial of an outage

	stoppers := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		stoppers = append(stoppers, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), stoppers...)
	defer stop()
	// A second Ctrl-C does not wait for the clean-up.
	context.AfterFunc(ctx, func() { time.AfterFunc(signalEcho, stop) })

	// Printing to a closed pipe, as in "levee drill | head", would end the process
	// with no clean-up. It cannot count as an interrupt, since sockets raise it too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	root := &cobra.Command{
		Use:           "levee",
		Short:         "Drill, serve and inspect caches that keep a database within its load budget",
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,

		PersistentPreRun: maskHelpTopics,
	}
	root.CompletionOptions.DisableDefaultCmd = true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(drillCommand(), workerCommand(), serveCommand(), followCommand(), dashboardCommand())
	root.AddCommand(operatorCommands()...)

	err := root.ExecuteContext(ctx)
	if err != nil {
		// A URL may have been typed anywhere, and most errors quote what they refuse.
		text := strings.TrimPrefix(err.Error(), "levee: ") // as the library's errors begin
		fmt.Fprintln(os.Stderr, "levee:", secreturl.Hide(text, append(os.Args[1:], os.Getenv(redisVariable))...))
	}
	switch {
	case err == nil: // also after a signal, which is how a server is meant to end
		return 0
	case ctx.Err() != nil && !errors.Is(err, gateway.ErrNotDrained):
		return exitInterrupted
	}
	return 1
}

// maskHelpTopics is for cobra's own commands, which print an argument that they do not
// know and return no error. They are handed the same slice after this.
func maskHelpTopics(cmd *cobra.Command, args []string) {
	if cmd.Name() != "help" && cmd.Name() != cobra.ShellCompRequestCmd {
		return
	}
	for i, arg := range args {
		args[i] = secreturl.Hide(arg, arg)
	}
}

// version is what the go command recorded: a tag, or a commit's pseudo-version.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/levee/levee/internal/gateway"
	"github.com/levee/levee/internal/operator"
)

func budgetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "budget ORIGIN [--set N --for DURATION | --reset]",
		Short: "Show who has a fleet's permits, or override its budget for a time",
		Long: `Show who has a fleet's permits, or override its budget for a time.

ORIGIN is OriginConfig.Name, or an origin of levee serve. "budget" is the one in force, and
"configured" the lowest FleetMaxLoads of any process. Each row is as its process last reported,
which it does at least once a second:

  PROCESS  an id chosen at random when it starts. (scan) marks a filter's scan, (leaving) a
           closed Origin whose loads still run, and (older levee) a process of format 1
  PERMITS  the loads that it may run now
  DEMAND   its loads that run or wait, up to its MaxLoads
  IN USE   its running loads, or with LimitPool its connections if they are more
  SEAT     what it may run without Redis; 1/4 is one permit for a quarter of the time
  SILENT   the time since its report; after 8 s it is presumed dead, and not shown

The latest override wins, and running loads go on to their end.`,
		Example: `  levee budget shop --redis redis://localhost:6379
  levee budget shop --set 4 --for 30m
  levee budget shop --reset`,
	}
	target := targetFlags(cmd, gateway.LocateOrigin)
	loads := new(int)
	cmd.Flags().Var(decimalFlag(loads, 0), "set", "run at most `N` loads at once in the whole fleet")
	lasts := cmd.Flags().Duration("for", 0, "how long --set lasts, up to 24h")
	reset := cmd.Flags().Bool("reset", false, "end the override now")
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch set, timed := cmd.Flags().Changed("set"), cmd.Flags().Changed("for"); {
		case len(args) != 1 || args[0] == "":
			return errors.New("budget takes one origin's name")
		case set && *reset:
			return errors.New("budget takes --set or --reset, not both")
		case set && *loads < 1:
			return errors.New("--set must be at least 1; to end an override, use --reset")
		case set && !timed:
			return errors.New("--set needs --for, such as --for 30m, so that the override ends by itself")
		case timed && !set:
			return errors.New("--for goes only with --set")
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, _, err := target(args[0])
		if err != nil {
			return err
		}
		t.Origin = args[0]
		var budget *operator.Budget
		overrides := *loads > 0 || *reset
		if overrides {
			budget, err = operator.OverrideBudget(cmd.Context(), t, *loads, *lasts)
		} else {
			budget, err = operator.ReadBudget(cmd.Context(), t)
		}
		switch {
		case err != nil:
			return err
		case *asJSON:
			return budget.WriteJSON(cmd.OutOrStdout())
		case overrides: // the processes have yet to report their new permits
			return budget.WriteSummary(cmd.OutOrStdout())
		}
		return budget.WriteText(cmd.OutOrStdout())
	}
	return cmd
}

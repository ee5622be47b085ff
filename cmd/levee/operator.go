package main

import "github.com/spf13/cobra"

// operatorCommands are the commands that act on the Redis of a running fleet.
func operatorCommands() []*cobra.Command {
	return nil
}

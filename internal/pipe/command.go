package pipe

import (
	"context"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A command is what go-redis sends: one call, or several calls of a batch script.
type command struct {
	redis.Cmder
	script *Script // nil for a plain command
	merged []*Call // nil unless the script is a batch script
	sender *sender
}

// NoRetry stops go-redis from sending the command again after a timeout, which
// would let a script run twice.
func (*command) NoRetry() bool { return true }

// SetErr is called by go-redis as it reads each reply of a pipeline, which is how
// the sender learns that the server is still answering.
func (cmd *command) SetErr(err error) {
	cmd.Cmder.SetErr(err)
	if cmd.sender != nil {
		cmd.sender.noteReply()
	}
}

func (cmd *command) value() any {
	if generic, ok := cmd.Cmder.(*redis.Cmd); ok {
		return generic.Val()
	}
	return nil
}

func (cmd *command) texts() []string {
	if fields, ok := cmd.Cmder.(*redis.StringSliceCmd); ok {
		return fields.Val()
	}
	return nil
}

// useSource makes the command carry its script's source, for a server that does not
// know the script. That server has run nothing, so this is no second attempt.
func (cmd *command) useSource() {
	cmd.Cmder = redis.NewCmd(context.Background(), append([]any{"eval", cmd.script.source}, cmd.Args()[2:]...)...)
}

// outage returns the command's error, or that of one of its keys, if it shows that
// the server as a whole has failed.
func (cmd *command) outage() error {
	if err := cmd.Err(); isOutage(err) {
		return err
	}
	if cmd.merged != nil {
		reply, _ := cmd.value().([]any)
		for _, item := range reply {
			if err := errorIn(item); isOutage(err) {
				return err
			}
		}
	}
	return nil
}

// isOutage tells a failure of the server from the failure of one command.
// A full server is no outage: it still answers reads and takes invalidations.
func isOutage(err error) bool {
	if err == nil {
		return false
	}
	if _, replied := errors.AsType[redis.Error](err); !replied {
		return true
	}
	return redis.IsLoadingError(err) || redis.IsClusterDownError(err) || redis.IsMasterDownError(err) ||
		redis.IsMaxClientsError(err) || redis.IsAuthError(err) || redis.HasErrorPrefix(err, "BUSY ") ||
		strings.Contains(err.Error(), "READONLY") // Redis 6.2 wraps a script's errors
}

// IsResharding reports whether err says that a key's slot has moved or is moving.
func IsResharding(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	return moved || asked || redis.IsTryAgainError(err)
}

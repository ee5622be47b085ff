package drill

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/levee/levee/internal/drill/orders"
)

// The director sends a worker commands as JSON on its standard input, which
// keeps passwords out of the process list, and gets one reply to each.

type action string

const (
	actionOpen    action = "open"
	actionPrepare action = "prepare"
	actionPlay    action = "play"
	actionAudit   action = "audit"
	actionCommit  action = "commit" // to a writer that is killed next

	actionOpenReplay action = "open replay"
	actionReplay     action = "replay"
)

type command struct {
	Action action
	Brief  brief     // to open and to commit
	Step   int       // to prepare, or the order to commit
	Start  time.Time // to open and to play; the processes share one machine's clock

	Replay ReplayOptions // to open replay, with a Brief
	Keys   [][]byte      // to replay; as strings, JSON would change those that are not UTF-8
}

// A brief tells a worker its part in a trial.
type brief struct {
	Shape
	Scenario, Strategy string
	Index              int  // of the worker, from 0
	Earlier            bool // the worker is of the fleet that runs the scenario's history
	Prefix             string
	Redis              redisTarget
	Table, AdminTable  orders.Table
	ZooKeeper          string
}

type reply struct {
	Error   string
	Samples samples                 // from open and play
	Served  map[string]orders.Cents // from audit
	Tally   tally                   // from replay
}

// Work is the whole life of a worker process. It returns when in ends.
func Work(ctx context.Context, in io.Reader, out io.Writer) error {
	commands, replies := json.NewDecoder(in), json.NewEncoder(out)
	var w worker
	for commands.More() {
		var cmd command
		if err := commands.Decode(&cmd); err != nil {
			return err
		}
		r, err := w.obey(ctx, cmd)
		if err != nil {
			r.Error = err.Error()
		}
		if err := replies.Encode(r); err != nil {
			return err
		}
	}
	return nil
}

// commandTimeout is far more than any command needs. It turns a hang into an error.
const commandTimeout = time.Minute

func (w *worker) obey(ctx context.Context, cmd command) (r reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	switch cmd.Action {
	case actionOpen:
		w.recorder.begin(cmd.Start)
		err = w.open(ctx, cmd.Brief)
		r.Samples = w.recorder.end()
	case actionPrepare:
		err = w.scenario.steps(w.Earlier)[cmd.Step](ctx, w)
	case actionPlay:
		r.Samples = w.play(ctx, cmd.Start)
	case actionAudit:
		r.Served, err = w.audit(ctx)
	case actionCommit:
		err = commit(ctx, cmd.Brief, cmd.Step)
	case actionOpenReplay:
		err = w.replayer.open(ctx, cmd.Brief, cmd.Replay)
	case actionReplay:
		r.Tally, err = w.replayer.read(ctx, cmd.Keys)
	default:
		err = fmt.Errorf("unknown action %q", cmd.Action)
	}
	return r, err
}

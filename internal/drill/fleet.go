package drill

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"

	"golang.org/x/sync/errgroup"

	"github.com/levee/levee/internal/scratch"
)

// A fleet is the director's end of the worker processes.
type fleet []*member

type member struct {
	process  *scratch.Process
	commands *json.Encoder
	replies  *json.Decoder
	stderr   bytes.Buffer // to be read once the process has ended
}

func startFleet(commandLine []string, size int) (fleet, error) {
	var f fleet
	for range size {
		m, err := startMember(commandLine)
		if err != nil {
			f.kill()
			return nil, fmt.Errorf("starting a worker: %w", err)
		}
		f = append(f, m)
	}
	return f, nil
}

func startMember(commandLine []string) (*member, error) {
	cmd := exec.Command(commandLine[0], commandLine[1:]...)
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	m := &member{commands: json.NewEncoder(in), replies: json.NewDecoder(out)}
	cmd.Stderr = &m.stderr
	m.process, err = scratch.Start(cmd)
	return m, err
}

// ask sends every worker the command, and waits for all replies.
func (f fleet) ask(ctx context.Context, cmd command) ([]reply, error) {
	return f.askEach(ctx, func(int) command { return cmd })
}

// askEach is ask with a command for each worker.
func (f fleet) askEach(ctx context.Context, commandFor func(worker int) command) ([]reply, error) {
	replies := make([]reply, len(f))
	group, ctx := errgroup.WithContext(ctx)
	for i, m := range f {
		own := commandFor(i)
		own.Brief.Index = i
		group.Go(func() (err error) {
			if replies[i], err = m.ask(ctx, own); err != nil {
				return fmt.Errorf("worker %d, %s: %w", i, own.Action, err)
			}
			return nil
		})
	}
	return replies, group.Wait()
}

func (m *member) ask(ctx context.Context, cmd command) (r reply, err error) {
	stop := context.AfterFunc(ctx, m.process.Kill) // which ends the wait below
	defer stop()
	if err = m.commands.Encode(cmd); err == nil {
		err = m.replies.Decode(&r)
	}
	switch {
	case ctx.Err() != nil:
		return r, ctx.Err()
	case err != nil:
		m.process.Kill()
		return r, fmt.Errorf("the process died (%w)\n%s", err, &m.stderr)
	case r.Error != "":
		return r, errors.New(r.Error)
	}
	return r, nil
}

func (f fleet) kill() {
	for _, m := range f {
		m.process.Kill()
	}
}

// Package scratch starts real, throwaway servers on free loopback ports, for
// the drills and the tests.
//
// A server counts as started only on proof that it is the one answering on its
// port, so nothing here can reconfigure or stop a server of somebody else's.
package scratch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

// startTimeout is generous because a busy machine is no reason to fail.
const startTimeout = time.Minute

// A Process is a running child. It does not get the terminal's Ctrl-C, so that
// its parent can clean up in order, and on Linux it dies with its parent.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs cmd and reaps it when it ends.
func Start(cmd *exec.Cmd) (*Process, error) {
	detach(cmd)
	dieWithParent(cmd)
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux kills the child when the thread that started it ends, so that
		// thread is kept for as long as the child lives.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // most children end by being killed
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Exited is closed once the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Kill ends the process without warning and waits until it has gone.
func (p *Process) Kill() {
	select {
	case <-p.exited: // its id may belong to another process by now
	default:
		kill(p.cmd.Process)
		<-p.exited
	}
}

// A server is a process whose output is kept in a file of its directory.
type server struct {
	*Process
	logPath string
}

func launch(cmd *exec.Cmd, dir string) (*server, error) {
	log, err := os.Create(filepath.Join(dir, "output.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	p, err := Start(cmd)
	if err != nil {
		return nil, err
	}
	return &server{Process: p, logPath: log.Name()}, nil
}

// runToEnd runs a set-up program.
func runToEnd(ctx context.Context, cmd *exec.Cmd, dir string) error {
	s, err := launch(cmd, dir)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		s.Kill()
		return ctx.Err()
	case <-s.exited:
	}
	if !cmd.ProcessState.Success() {
		return s.failure(errors.New(cmd.ProcessState.String()))
	}
	return nil
}

// serve starts a server and waits until it is ready.
func serve(ctx context.Context, cmd *exec.Cmd, dir string, ready func(*server) bool) (*server, error) {
	s, err := launch(cmd, dir)
	if err != nil {
		return nil, err
	}
	err = poll(ctx, func() (bool, error) {
		select {
		case <-s.exited:
			if strings.Contains(s.output(), "already in use") {
				return false, errPortTaken
			}
			return false, errors.New(cmd.ProcessState.String())
		default:
			return ready(s), nil
		}
	})
	if err != nil {
		s.Kill()
		return nil, s.failure(err)
	}
	return s, nil
}

// printed is the readiness of a server that announces it.
func printed(text string) func(*server) bool {
	return func(s *server) bool { return strings.Contains(s.output(), text) }
}

func (s *server) output() string {
	text, _ := os.ReadFile(s.logPath) // an unreadable log is an empty one
	return string(text)
}

// failure adds the program's last words to err.
func (s *server) failure(err error) error {
	lines := strings.Split(strings.TrimSpace(s.output()), "\n")
	last := lines[max(0, len(lines)-8):]
	return fmt.Errorf("%s: %w\n%s", filepath.Base(s.cmd.Path), err, strings.Join(last, "\n"))
}

// poll calls done until it reports true or an error.
func poll(ctx context.Context, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
}

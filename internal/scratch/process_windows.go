package scratch

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

var errNoFreeze = fmt.Errorf("freezing a process on Windows: %w", errors.ErrUnsupported)

func detach(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

func kill(p *os.Process)                  { _ = p.Kill() }
func freeze(*os.Process) error            { return errNoFreeze }
func thaw(*os.Process) error              { return errNoFreeze }
func dropRoot(*exec.Cmd, ...string) error { return nil }

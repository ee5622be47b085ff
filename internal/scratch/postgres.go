package scratch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const postgresAccounts = `ALTER ROLE admin PASSWORD '%[2]s'
CREATE ROLE app LOGIN PASSWORD '%[2]s' CONNECTION LIMIT %[3]d IN ROLE pg_read_all_data, pg_write_all_data
CREATE DATABASE %[1]s OWNER app
`

// StartPostgres starts PostgreSQL 14 or later, which lets the account of URL
// hold maxConnections connections. args are further arguments of the server.
func StartPostgres(ctx context.Context, maxConnections int, args ...string) (*Database, error) {
	initdb, err := find("initdb")
	if err != nil {
		return nil, err
	}
	d, err := newDatabase("postgres")
	if err != nil {
		return nil, err
	}
	if err := d.startPostgres(ctx, initdb, maxConnections, args); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Database) startPostgres(ctx context.Context, initdb string, maxConnections int, args []string) error {
	postgres := filepath.Join(filepath.Dir(initdb), "postgres")
	data := d.DataDir()

	install := exec.Command(initdb, "-D", data, "--username=admin", "--auth-host=scram-sha-256",
		"--auth-local=reject", "--no-sync", "--no-locale", "--encoding=UTF8")
	accounts := exec.Command(postgres, "--single", "-D", data, "-F", "-c", "exit_on_error=on", "postgres")
	accounts.Stdin = strings.NewReader(fmt.Sprintf(postgresAccounts, databaseName, d.password, maxConnections))
	for _, cmd := range []*exec.Cmd{install, accounts} {
		if err := dropRoot(cmd, d.dir); err != nil { // PostgreSQL refuses to run as root
			return err
		}
		if err := runToEnd(ctx, cmd, d.dir); err != nil {
			return err
		}
	}
	d.launch = func(ctx context.Context, port int, further []string) error {
		cmd := exec.Command(postgres, append([]string{"-D", data, "-F", "-h", loopback, "-p", strconv.Itoa(port), "-k", ""}, further...)...)
		if err := dropRoot(cmd); err != nil {
			return err
		}
		s, err := serve(ctx, cmd, d.dir, printed("ready to accept "))
		if err == nil {
			d.port, d.stop = port, func() { stopPostgres(s) }
		}
		return err
	}
	return onFreePort(func(port int) error { return d.launch(ctx, port, args) })
}

// stopPostgres asks first, because a killed server leaves its shared memory behind.
func stopPostgres(s *server) {
	if s.cmd.Process.Signal(os.Interrupt) == nil {
		select {
		case <-s.exited:
		case <-time.After(10 * time.Second):
		}
	}
	s.Kill()
}

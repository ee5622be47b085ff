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
// hold maxConnections connections.
func StartPostgres(ctx context.Context, maxConnections int) (*Database, error) {
	initdb, err := find("initdb")
	if err != nil {
		return nil, err
	}
	d, err := newDatabase("postgres")
	if err != nil {
		return nil, err
	}
	if err := d.startPostgres(ctx, initdb, maxConnections); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Database) startPostgres(ctx context.Context, initdb string, maxConnections int) error {
	postgres := filepath.Join(filepath.Dir(initdb), "postgres")
	data := filepath.Join(d.dir, "data")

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
	return onFreePort(func(port int) error {
		cmd := exec.Command(postgres, "-D", data, "-F", "-h", loopback, "-p", strconv.Itoa(port), "-k", "")
		if err := dropRoot(cmd); err != nil {
			return err
		}
		s, err := serve(ctx, cmd, d.dir, printed("ready to accept connections"))
		if err == nil {
			d.port, d.stop = port, func() { stopPostgres(s) }
		}
		return err
	})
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

package scratch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// What this leaves out is at PgBouncer's defaults, which refuse most start-up parameters.
const pgBouncerConfig = `[databases]
%[1]s = host=%[2]s port=%[3]d
[pgbouncer]
listen_addr = %[2]s
listen_port = %[4]d
unix_socket_dir =
auth_file = users.txt
pool_mode = %[5]s
default_pool_size = %[6]d
`

// StartPgBouncer starts PgBouncer in front of a server from StartPostgres, with the same
// accounts. mode is its pool_mode, and it opens up to poolSize connections for each account.
func StartPgBouncer(ctx context.Context, postgres *Database, mode string, poolSize int) (*Database, error) {
	program, err := find("pgbouncer")
	if err != nil {
		return nil, err
	}
	d, err := newDatabase(postgres.scheme)
	if err != nil {
		return nil, err
	}
	d.password = postgres.password
	users, config := filepath.Join(d.dir, "users.txt"), filepath.Join(d.dir, "pgbouncer.ini")
	err = onFreePort(func(port int) error {
		cmd := exec.Command(program, config)
		if err := errors.Join(
			os.WriteFile(users, fmt.Appendf(nil, "\"app\" %[1]q\n\"admin\" %[1]q\n", d.password), 0o600),
			os.WriteFile(config, fmt.Appendf(nil, pgBouncerConfig, databaseName, loopback, postgres.port, port, mode, poolSize), 0o600),
			dropRoot(cmd, d.dir, users, config), // PgBouncer refuses to run as root
		); err != nil {
			return err
		}
		s, err := serve(ctx, cmd, d.dir, printed("process up"))
		if err == nil {
			d.port, d.stop = port, s.Kill
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

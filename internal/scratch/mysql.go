package scratch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
)

// The limit is the account's, because MariaDB's max_connections stops at ten.
const mysqlAccounts = `CREATE DATABASE IF NOT EXISTS %[1]s;
CREATE USER IF NOT EXISTS 'admin'@'%[2]s' IDENTIFIED BY '%[3]s';
GRANT ALL ON *.* TO 'admin'@'%[2]s' WITH GRANT OPTION;
CREATE USER IF NOT EXISTS 'app'@'%[2]s' IDENTIFIED BY '%[3]s' WITH MAX_USER_CONNECTIONS %[4]d;
GRANT ALL ON %[1]s.* TO 'app'@'%[2]s';
`

// StartMySQL starts MariaDB or MySQL, which lets the account of URL hold
// maxConnections connections. args are further arguments of the server. The variable
// LEVEE_MYSQLD chooses the program, where both are installed.
func StartMySQL(ctx context.Context, maxConnections int, args ...string) (*Database, error) {
	names := []string{"mariadbd", "mysqld"}
	if chosen := os.Getenv("LEVEE_MYSQLD"); chosen != "" {
		names = []string{chosen}
	}
	program, err := find(names...)
	if err != nil {
		return nil, err
	}
	d, err := newDatabase("mysql")
	if err != nil {
		return nil, err
	}
	if err := d.startMySQL(ctx, program, maxConnections, args); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Database) startMySQL(ctx context.Context, program string, maxConnections int, args []string) error {
	// A server that starts deletes the temporary tables in its tmpdir, so it must share it with none.
	common := []string{"--no-defaults", "--datadir=" + d.DataDir(), "--tmpdir=" + d.dir}
	if os.Geteuid() == 0 {
		common = append(common, "--user=root")
	}
	install, err := mysqlInstaller(ctx, program, common)
	if err != nil {
		return err
	}
	if err := runToEnd(ctx, install, d.dir); err != nil {
		return err
	}
	initFile := filepath.Join(d.dir, "init.sql")
	accounts := fmt.Appendf(nil, mysqlAccounts, databaseName, loopback, d.password, maxConnections)
	if err := os.WriteFile(initFile, accounts, 0o600); err != nil {
		return err
	}
	d.launch = func(ctx context.Context, port int, further []string) error {
		args := slices.Concat(common, []string{
			"--bind-address=" + loopback, "--port=" + strconv.Itoa(port), "--socket=mysql.sock",
			"--init-file=" + initFile, "--skip-name-resolve", "--skip-log-bin", "--loose-mysqlx=OFF",
			"--innodb-flush-log-at-trx-commit=0",
		}, further)
		s, err := serve(ctx, exec.Command(program, args...), d.dir, printed("ready for connections"))
		if err == nil {
			d.port, d.stop = port, s.Kill
		}
		return err
	}
	return onFreePort(func(port int) error { return d.launch(ctx, port, args) })
}

// WithBinlog is the arguments with which either server writes a log that can be followed.
func WithBinlog() []string {
	return []string{
		"--log-bin=binlog", "--server-id=1", "--sync-binlog=0", "--binlog-format=ROW", "--binlog-row-metadata=FULL",
		"--loose-gtid-mode=ON", "--loose-enforce-gtid-consistency=ON",
	}
}

// mysqlInstaller returns the command that makes a data directory. MariaDB also
// goes by the name mysqld, so only its version tells the two apart.
func mysqlInstaller(ctx context.Context, program string, args []string) (*exec.Cmd, error) {
	version, err := exec.CommandContext(ctx, program, "--no-defaults", "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("%s --version: %w", program, err)
	}
	if !bytes.Contains(version, []byte("MariaDB")) {
		return exec.Command(program, slices.Concat(args, []string{"--initialize"})...), nil
	}
	installer, err := find("mariadb-install-db", "mysql_install_db")
	if err != nil {
		return nil, err
	}
	return exec.Command(installer, slices.Concat(args, []string{"--skip-test-db", "--skip-name-resolve"})...), nil
}

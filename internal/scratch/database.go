package scratch

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"path/filepath"
)

const databaseName = "levee"

// A Database is a SQL server with one empty database and two accounts that may
// both use all its tables.
type Database struct {
	scheme   string
	dir      string
	port     int
	password string
	stop     func()
	// launch starts the server on a port, with further arguments. A pooler has none.
	launch func(ctx context.Context, port int, args []string) error
}

func newDatabase(scheme string) (*Database, error) {
	dir, err := os.MkdirTemp("", "levee-"+scheme+"-")
	if err != nil {
		return nil, err
	}
	// Other users of the machine can reach a loopback port.
	return &Database{scheme: scheme, dir: dir, password: rand.Text(), stop: func() {}}, nil
}

// Addr returns the server's host and port.
func (d *Database) Addr() string { return addr(d.port) }

// URL is for the account whose connections the server limits.
func (d *Database) URL() string { return d.url("app") }

// AdminURL is for an account whose connections do not count against that limit.
func (d *Database) AdminURL() string { return d.url("admin") }

func (d *Database) url(user string) string {
	u := url.URL{Scheme: d.scheme, User: url.UserPassword(user, d.password), Host: d.Addr(), Path: databaseName}
	return u.String()
}

// Restart stops the server, and starts it on the same port and data with the given arguments in
// place of those that it had.
func (d *Database) Restart(ctx context.Context, args ...string) error {
	d.stop()
	return d.launch(ctx, d.port, args)
}

// DataDir returns the directory of the server's files.
func (d *Database) DataDir() string { return filepath.Join(d.dir, "data") }

// Close ends the server and removes its data.
func (d *Database) Close() error {
	d.stop()
	return os.RemoveAll(d.dir)
}

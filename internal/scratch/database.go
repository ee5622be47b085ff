package scratch

import (
	"crypto/rand"
	"net/url"
	"os"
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

// Close ends the server and removes its data.
func (d *Database) Close() error {
	d.stop()
	return os.RemoveAll(d.dir)
}

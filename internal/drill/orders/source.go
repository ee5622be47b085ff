package orders

import (
	"database/sql"
	"errors"
	"net/url"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// A Source says where a database is: at a URL, or else in a SQLite file.
type Source struct {
	URL  string // mysql://, postgres:// or postgresql://
	File string
	Gate string // the address of a Gate that connections to File must pass, if any
}

// The parsers' own errors are withheld, because they quote the URL with its password.
var (
	errScheme     = errors.New("the URL must start with mysql:// or postgres://")
	errParameters = errors.New("the driver does not accept the URL; check its port and parameters, and percent-encode its password")
	errNoDatabase = errors.New("the URL names no database, as in mysql://user:password@host:3306/database")
)

func (s Source) isPostgres() bool {
	return strings.HasPrefix(s.URL, "postgres://") || strings.HasPrefix(s.URL, "postgresql://")
}

func (s Source) open() (*sql.DB, error) {
	switch {
	case s.File != "":
		return sql.OpenDB(sqliteConnector{s}), nil
	case s.isPostgres():
		config, err := pgx.ParseConfig(s.URL)
		if err != nil {
			return nil, errParameters
		}
		return stdlib.OpenDB(*config), nil
	case strings.HasPrefix(s.URL, "mysql://"):
		return openMySQL(s.URL)
	}
	return nil, errScheme
}

func openMySQL(rawURL string) (*sql.DB, error) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return nil, errParameters
	}
	config, err := mysql.ParseDSN("tcp(" + u.Host + ")/?" + u.Query().Encode())
	if err != nil {
		return nil, errParameters
	}
	if config.DBName = strings.TrimPrefix(u.Path, "/"); config.DBName == "" {
		return nil, errNoDatabase
	}
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	config.InterpolateParams = true // one round trip a query
	config.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, errParameters
	}
	return sql.OpenDB(connector), nil
}

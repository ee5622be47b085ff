package drill

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/levee/levee/internal/drill/orders"
	"github.com/levee/levee/internal/scratch"
)

// indexedRows is the most orders in the table of an indexed scenario.
const indexedRows = 2000

// tables are one table, as each account reaches it.
type tables struct{ limited, admin orders.Table }

func (s *stage) tablesOf(sc *scenario) tables {
	table := orders.Table{Source: s.database, Name: s.tableName, Rows: s.opts.Rows}
	if sc.indexed {
		table.Name, table.Rows, table.Indexed = table.Name+"_indexed", min(table.Rows, indexedRows), true
	}
	if sc.followed {
		table.Name = s.tableName + "_followed"
	}
	admin := table
	admin.Source = s.adminDatabase
	return tables{table, admin}
}

// openDatabase creates the tables that the scenarios need, and returns a description of where.
func (s *stage) openDatabase(ctx context.Context) (note string, err error) {
	switch {
	case s.opts.DBURL != "":
		note = fmt.Sprintf("yours, with its own connection limit, in the tables %s*", s.tableName)
		err = s.useOwnDatabase(ctx)
	case s.opts.Real:
		note = fmt.Sprintf("a real MariaDB or MySQL that allows %s, started for this run", counted(s.opts.Budget, "connection"))
		err = s.startMySQL(ctx)
	default:
		note = fmt.Sprintf("embedded (SQLite behind a gate that allows %s)", counted(s.opts.Budget, "connection"))
		err = s.startSQLite()
	}
	created := map[string]bool{}
	for _, sc := range s.opts.scenarios() {
		if table := s.tablesOf(sc).admin; err == nil && !created[table.Name] {
			created[table.Name], err = true, s.createTable(ctx, table)
		}
	}
	return note, err
}

func (s *stage) createTable(ctx context.Context, table orders.Table) error {
	if s.opts.DBURL != "" { // any other database is removed whole
		s.cleanUps = append(s.cleanUps, func(ctx context.Context) error {
			if err := asAdmin(ctx, table, func(admin *orders.Client) error { return admin.Drop(ctx) }); err != nil {
				return fmt.Errorf("dropping the table %s: %w", table.Name, err)
			}
			return nil
		})
	}
	s.observer.Progress("inserting " + counted(table.Rows, "order"))
	if err := asAdmin(ctx, table, func(admin *orders.Client) error { return admin.Create(ctx) }); err != nil {
		return fmt.Errorf("creating the table %s: %w", table.Name, err)
	}
	return nil
}

func (s *stage) useOwnDatabase(ctx context.Context) error {
	s.database.URL, s.adminDatabase.URL = s.opts.DBURL, s.opts.DBURL
	client, err := orders.Table{Source: s.database}.Open()
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := client.PingContext(ctx); err != nil {
		return fmt.Errorf("--db: %w", err)
	}
	return nil
}

func (s *stage) startMySQL(ctx context.Context) error {
	var args []string
	if slices.Contains(s.opts.scenarios(), &outsideWrites) {
		args = scratch.WithBinlog()
	}
	server, err := scratch.StartMySQL(ctx, s.opts.Budget, args...)
	if err != nil {
		return fmt.Errorf("--real: %w", err)
	}
	s.closeLater(server.Close)
	s.database.URL, s.adminDatabase.URL = server.URL(), server.AdminURL()
	return nil
}

func (s *stage) startSQLite() error {
	dir, err := os.MkdirTemp("", "levee-sqlite-")
	if err != nil {
		return err
	}
	s.closeLater(func() error { return os.RemoveAll(dir) })
	gate, err := orders.StartGate(s.opts.Budget)
	if err != nil {
		return err
	}
	s.closeLater(gate.Close)
	file := filepath.Join(dir, "orders.db")
	s.database = orders.Source{File: file, Gate: gate.Addr()}
	s.adminDatabase = orders.Source{File: file}
	return nil
}

// asAdmin connects only for as long as f runs, and never during a trial, because
// on the user's own server it shares the workers' limit. It waits for a free
// connection, as the server is late to notice that killed workers have gone.
func asAdmin(ctx context.Context, table orders.Table, f func(*orders.Client) error) error {
	admin, err := table.Open()
	if err != nil {
		return err
	}
	defer admin.Close()
	if err := retry(ctx, func() error { return admin.PingContext(ctx) }); err != nil {
		return err
	}
	return f(admin)
}

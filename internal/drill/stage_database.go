package drill

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/levee/levee/internal/drill/orders"
	"github.com/levee/levee/internal/scratch"
)

// openDatabase creates the table, and returns a description of where.
func (s *stage) openDatabase(ctx context.Context, table string) (note string, err error) {
	s.table = orders.Table{Name: table, Rows: s.opts.Rows}
	s.adminTable = s.table
	switch {
	case s.opts.DBURL != "":
		note = fmt.Sprintf("yours, with its own connection limit, in the table %s", table)
		err = s.useOwnDatabase(ctx)
	case s.opts.Real:
		note = fmt.Sprintf("a real MariaDB or MySQL that allows %d connections, started for this run", s.opts.Budget)
		err = s.startMySQL(ctx)
	default:
		note = fmt.Sprintf("embedded (SQLite behind a gate that allows %d connections)", s.opts.Budget)
		err = s.startSQLite()
	}
	if err != nil {
		return "", err
	}
	s.observer.Progress(fmt.Sprintf("inserting %d orders", s.opts.Rows))
	if err := s.asAdmin(ctx, func(admin *orders.Client) error { return admin.Create(ctx) }); err != nil {
		return "", fmt.Errorf("creating the table %s: %w", table, err)
	}
	return note, nil
}

func (s *stage) useOwnDatabase(ctx context.Context) error {
	s.table.Source.URL, s.adminTable.Source.URL = s.opts.DBURL, s.opts.DBURL
	client, err := s.table.Open()
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := client.PingContext(ctx); err != nil {
		return fmt.Errorf("--db: %w", err)
	}
	s.cleanUps = append(s.cleanUps, func(ctx context.Context) error {
		if err := s.asAdmin(ctx, func(admin *orders.Client) error { return admin.Drop(ctx) }); err != nil {
			return fmt.Errorf("dropping the table %s: %w", s.table.Name, err)
		}
		return nil
	})
	return nil
}

func (s *stage) startMySQL(ctx context.Context) error {
	server, err := scratch.StartMySQL(ctx, s.opts.Budget)
	if err != nil {
		return fmt.Errorf("--real: %w", err)
	}
	s.closeLater(server.Close)
	s.table.Source.URL, s.adminTable.Source.URL = server.URL(), server.AdminURL()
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
	s.table.Source = orders.Source{File: file, Gate: gate.Addr()}
	s.adminTable.Source = orders.Source{File: file}
	return nil
}

// asAdmin connects only for as long as f runs, and never during a trial, because
// on the user's own server it shares the workers' limit. It waits for a free
// connection, as the server is late to notice that killed workers have gone.
func (s *stage) asAdmin(ctx context.Context, f func(*orders.Client) error) error {
	admin, err := s.adminTable.Open()
	if err != nil {
		return err
	}
	defer admin.Close()
	if err := retry(ctx, func() error { return admin.PingContext(ctx) }); err != nil {
		return err
	}
	return f(admin)
}

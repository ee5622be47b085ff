// Package feed is the contract between package follow and its sources. A source turns a
// database's committed changes into rows of text, and knows nothing of caches.
package feed

import (
	"context"
	"errors"
)

// A Source is one way to learn of one database's changes.
type Source interface {
	// Connect returns a connection for the follower with the given name. It creates nothing.
	Connect(ctx context.Context, follower string, wants []Want) (Conn, error)
}

// A Want is a table and the columns that the rules need of it, spelled as the rules spell them.
// Everything else in this package refers to a table by its place among the wants.
type Want struct {
	Table   string
	Columns []string
}

// A Conn is a source in use.
type Conn interface {
	// Describe reads the server's settings and the tables' definitions. A follower calls it
	// once a second, also beside a stream, so it must be cheap.
	Describe(ctx context.Context) (Description, error)
	// Open starts a stream for the tables as they were last described. It begins after the
	// position from, or with the next commit if that is empty.
	Open(ctx context.Context, from string) (Stream, error)
	// Skip lets the server drop changes that it has long kept for a follower that has no stream.
	// A later Open from before them must then fail with ErrGap.
	Skip(ctx context.Context) error
	Close()
}

// ErrGap is wrapped by an error of Open or Read if the changes after a position cannot be had.
// The follower then begins anew, and invalidates everything.
var ErrGap = errors.New("changes may have been missed")

// A Stream is the changes since a position. Its methods are called while Read runs.
type Stream interface {
	// Read passes changes to the sink until ctx ends or something fails.
	Read(ctx context.Context, sink Sink) error
	// Visible returns a test of whether queries can see every commit that the sink has had so far.
	// A log has a commit before that, and a reload in between would cache the old row again.
	Visible() (test func(context.Context) (bool, error))
	// Head asks the server for its latest commit. reached reports whether the sink has had that.
	Head(ctx context.Context) (reached func() bool, _ error)
	// Release says that the server need not keep the changes up to a position.
	Release(position string)
	// Close is called after Read has returned.
	Close()
}

// A Row is the wanted columns of one row, in the form of [Column.Text]. One that is NULL is absent.
type Row = map[string]string

// AllTables stands for every table in [Sink.Unknown].
const AllTables = -1

// A Sink takes a stream's changes, from one goroutine. Only Settle blocks.
type Sink interface {
	// Row takes a row as it was before a change or is after it.
	Row(table int, row Row)
	// Unknown says that any row of the table may have changed, and why that is all that is known.
	Unknown(table int, why string)
	// Ignored says that something has been left out which the user should know of. Any goroutine may call it.
	Ignored(why string)
	// Commit ends a transaction. A stream that is opened from the position goes on after it.
	Commit(position string)
	// Settle waits until all that is committed has been invalidated. It reports false if Redis
	// has not taken it all, or this process may no longer be the active one.
	Settle(ctx context.Context) (safe bool, _ error)
}

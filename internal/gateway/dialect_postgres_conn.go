package gateway

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/stdlib"
)

// A postgresConnector makes pgx's connections into postgresConns.
type postgresConnector struct {
	driver.Connector
	timeout time.Duration
}

func (c postgresConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	std := conn.(*stdlib.Conn)
	return &postgresConn{std, std, std.Conn().PgConn(), std.Conn().TypeMap(), c.timeout}, nil
}

// A postgresConn runs each query in a read-only transaction of its own, and keeps nothing in
// the session. A pooler refuses settings at start-up, and lends the session to other programs
// between transactions. A statement that was kept would also fail once its columns change.
//
// A query takes two round trips. The first begins the transaction and learns the types of the
// columns, which cannot change while it holds its locks. The second runs the query and rolls
// back, which also undoes any setting that the query itself has made.
type postgresConn struct {
	driver.Conn
	driver.SessionResetter
	server  *pgconn.PgConn
	types   *pgtype.Map
	timeout time.Duration // zero for none
}

// An unpreparedError arose before the server had the arguments, so no key has caused it.
type unpreparedError struct{ error }

func (e unpreparedError) Unwrap() error { return e.error }

// QueryContext takes strings, which the server converts to the parameters' types, and nil.
func (c *postgresConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	values := make([][]byte, len(args))
	for i, arg := range args {
		if text, ok := arg.Value.(string); ok {
			values[i] = []byte(text)
		} else if arg.Value != nil {
			return nil, fmt.Errorf("argument %d is a %T, and must be a string or nil", i+1, arg.Value)
		}
	}
	began := time.Now()
	statement, err := c.begin(ctx, query)
	if err != nil {
		return nil, err
	}

	var batch pgconn.Batch
	results := 1
	if c.timeout > 0 {
		// The server times each statement anew, but the wait for a pooler or a lock has used up some of the time.
		batch.ExecParams(setLocal("statement_timeout", c.timeout-time.Since(began)), nil, nil, nil, nil)
		results++
	}
	batch.ExecParams(query, values, statement.ParamOIDs, nil, resultFormats(statement.Fields))
	batch.ExecParams("ROLLBACK", nil, nil, nil, nil)
	replies := c.server.ExecBatch(ctx, &batch)
	end := func() error {
		defer c.rollBack(ctx) // after an error the server skips the rest of the batch
		return replies.Close()
	}
	for range results {
		if !replies.NextResult() {
			if err = end(); err == nil {
				err = errors.New("the server sent no result")
			}
			return nil, err
		}
	}
	result := replies.ResultReader()
	return &postgresRows{result, slices.Clone(result.FieldDescriptions()), c.types, end}, nil
}

func (c *postgresConn) parameters(ctx context.Context, query string) (int, error) {
	statement, err := c.begin(ctx, query)
	if err != nil {
		return 0, err
	}
	c.rollBack(ctx)
	return len(statement.ParamOIDs), nil
}

// begin opens a transaction and describes the query in it. After an error no transaction is open.
func (c *postgresConn) begin(ctx context.Context, query string) (statement *pgconn.StatementDescription, err error) {
	setUp := []string{"BEGIN READ ONLY"}
	if c.timeout > 0 {
		// The second setting frees the locks of a gateway that is cut off between the round trips.
		setUp = append(setUp, setLocal("statement_timeout", c.timeout),
			setLocal("idle_in_transaction_session_timeout", c.timeout+serverGrace))
	}
	pipeline := c.server.StartPipeline(ctx)
	for _, command := range setUp {
		pipeline.SendQueryParams(command, nil, nil, nil, nil)
	}
	pipeline.SendPrepare("", query, nil)
	err = pipeline.Sync()
	for err == nil && statement == nil {
		var reply any
		reply, err = pipeline.GetResults()
		switch reply := reply.(type) {
		case *pgconn.ResultReader:
			_, err = reply.Close()
		case *pgconn.StatementDescription:
			statement = reply
		default:
			if err == nil {
				err = errors.New("the server did not describe the query")
			}
		}
	}
	if closeErr := pipeline.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		c.rollBack(ctx)
		return nil, unpreparedError{err}
	}
	return statement, nil
}

// rollBack ends the transaction if one is open, and hangs up if it cannot.
func (c *postgresConn) rollBack(ctx context.Context) {
	const idle = 'I'
	if !c.server.IsClosed() && c.server.TxStatus() != idle && c.server.Exec(ctx, "ROLLBACK").Close() != nil {
		_ = c.Close() // the pool learns of it from ResetSession
	}
}

// setLocal sets a timeout until the transaction ends. It never writes zero, which means no timeout.
func setLocal(name string, timeout time.Duration) string {
	return fmt.Sprintf("SET LOCAL %s = %d", name, min(max(timeout.Milliseconds(), 1), math.MaxInt32))
}

package gateway

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// postgresRows stands in for the rows of pgx's own driver for database/sql, which cannot
// read a result that shares its round trip with other statements.
type postgresRows struct {
	result  *pgconn.ResultReader
	columns []pgconn.FieldDescription
	types   *pgtype.Map
	end     func() error // reads the remaining replies, and ends the transaction
}

// isBinary reports whether values of a type are decoded here. They come in binary, as the
// text of most depends on settings such as DateStyle and extra_float_digits.
func isBinary(oid uint32) bool {
	switch oid {
	case pgtype.BoolOID, pgtype.ByteaOID, pgtype.Float4OID, pgtype.Float8OID,
		pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID, pgtype.CIDOID, pgtype.XIDOID,
		pgtype.DateOID, pgtype.TimestampOID, pgtype.TimestamptzOID:
		return true
	}
	return false
}

func resultFormats(columns []pgconn.FieldDescription) []int16 {
	formats := make([]int16, len(columns))
	for i, column := range columns {
		if isBinary(column.DataTypeOID) {
			formats[i] = pgtype.BinaryFormatCode
		}
	}
	return formats
}

func (r *postgresRows) Columns() []string {
	names := make([]string, len(r.columns))
	for i, column := range r.columns {
		names[i] = column.Name
	}
	return names
}

func (r *postgresRows) ColumnTypeDatabaseTypeName(i int) string {
	oid := r.columns[i].DataTypeOID
	if t, known := r.types.TypeForOID(oid); known {
		return strings.ToUpper(t.Name)
	}
	return strconv.FormatUint(uint64(oid), 10)
}

func (r *postgresRows) Next(row []driver.Value) error {
	if !r.result.NextRow() {
		if _, err := r.result.Close(); err != nil {
			return err
		}
		return io.EOF
	}
	for i, raw := range r.result.Values() {
		var err error
		if row[i], err = r.decode(r.columns[i], raw); err != nil {
			return fmt.Errorf("column %s: %w", r.columns[i].Name, err)
		}
	}
	return nil
}

func (r *postgresRows) decode(column pgconn.FieldDescription, raw []byte) (driver.Value, error) {
	switch oid := column.DataTypeOID; {
	case raw == nil:
		return nil, nil
	case isBinary(oid):
		t, _ := r.types.TypeForOID(oid)
		return t.Codec.DecodeDatabaseSQLValue(r.types, oid, column.Format, raw)
	case column.Format != pgtype.TextFormatCode: // no lock keeps a function from being replaced
		return nil, errors.New("its type changed as the query began")
	}
	return string(raw), nil
}

func (r *postgresRows) Close() error { return r.end() }

// Package orders is the table that the drills query, on MySQL, PostgreSQL or SQLite.
package orders

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"math"
	"strconv"
	"strings"
	"time"
)

const (
	maxUsers    = 2000
	insertBatch = 2000
)

// Cents is an amount of money.
type Cents int64

// A Table holds Rows orders with the ids 1 to Rows, dealt out in turn to the
// users u0, u1 and so on. Only the id has an index, unless Indexed is set.
type Table struct {
	Source  Source
	Name    string // goes into statements as it is, so it never comes from a user
	Rows    int
	Indexed bool // by user
}

// User returns the code of the nth user.
func User(n int) string { return "u" + strconv.Itoa(n) }

// IsUser reports whether code has the form of a user's code.
func IsUser(code string) bool {
	digits, ok := strings.CutPrefix(code, "u")
	n, err := strconv.ParseUint(digits, 10, 31)
	return ok && err == nil && code == User(int(n))
}

// Users returns how many users have orders.
func (t Table) Users() int { return min(t.Rows, maxUsers) }

// price scatters prices so that users' totals differ, and a mix-up of keys shows.
func price(id int) Cents { return 100 + Cents(id)*Cents(id)%99991 }

// Totals computes what each user has spent in a new table, without asking the database.
func (t Table) Totals() map[string]Cents {
	totals := make(map[string]Cents, t.Users())
	for id := 1; id <= t.Rows; id++ {
		totals[t.userOf(id)] += price(id)
	}
	return totals
}

func (t Table) userOf(id int) string { return User((id - 1) % t.Users()) }

// A Client is a pool of connections to a table's database.
type Client struct {
	*sql.DB
	table Table
}

// Open makes no connection yet.
func (t Table) Open() (*Client, error) {
	db, err := t.Source.open()
	if err != nil {
		return nil, err
	}
	return &Client{db, t}, nil
}

// exec runs a statement in which {table} stands for the table's name.
func (c *Client) exec(ctx context.Context, statement string, args ...any) error {
	_, err := c.ExecContext(ctx, c.sql(statement), args...)
	return err
}

func (c *Client) sql(statement string) string {
	statement = strings.Replace(statement, "{table}", c.table.Name, 1)
	if c.table.Source.isPostgres() {
		for n := 1; strings.Contains(statement, "?"); n++ {
			statement = strings.Replace(statement, "?", "$"+strconv.Itoa(n), 1)
		}
	}
	return statement
}

// Create makes the table and fills it.
func (c *Client) Create(ctx context.Context) error {
	index := ""
	if c.table.Indexed {
		index = ", UNIQUE (user_code, id)" // the one form that all three take here, and it needs no further right
	}
	err := c.exec(ctx, `CREATE TABLE {table} (
		id          INTEGER PRIMARY KEY,
		user_code   VARCHAR(32) NOT NULL,
		name        VARCHAR(64) NOT NULL,
		price       DECIMAL(10, 2) NOT NULL,
		create_time TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP`+index+")")
	for first := 1; err == nil && first <= c.table.Rows; first += insertBatch {
		err = c.exec(ctx, c.table.insert(first, min(first+insertBatch-1, c.table.Rows)))
	}
	return err
}

// insert writes its values out, as all of them are made here from the ids.
func (t Table) insert(first, last int) string {
	opened := time.Date(2024, time.June, 1, 0, 0, 0, 0, time.UTC)
	values := make([]string, 0, last-first+1)
	for id := first; id <= last; id++ {
		created := opened.Add(time.Duration(id) * time.Second / 10).Format(time.DateTime)
		values = append(values, fmt.Sprintf("(%d, '%s', 'order %d', %s, '%s')", id, t.userOf(id), id, price(id), created))
	}
	return "INSERT INTO {table} (id, user_code, name, price, create_time) VALUES " + strings.Join(values, ", ")
}

func (c Cents) String() string { return fmt.Sprintf("%d.%02d", c/100, c%100) }

// toCents rounds, because SQLite keeps decimals as floats.
func toCents(amount float64) Cents { return Cents(math.Round(amount * 100)) }

// Total sums what a user has spent, which without an index scans the whole table.
// For a user without orders it returns sql.ErrNoRows.
// It keeps the connection for hold longer, as a slow query would.
func (c *Client) Total(ctx context.Context, user string, hold time.Duration) (Cents, error) {
	row := c.QueryRowContext(ctx, c.sql("SELECT SUM(price) FROM {table} WHERE user_code = ?"), user)
	if hold > 0 && row.Err() == nil {
		select { // the row has the connection until it is scanned
		case <-time.After(hold):
		case <-ctx.Done():
		}
	}
	var total sql.Null[float64]
	err := row.Scan(&total)
	if err == nil && !total.Valid {
		err = sql.ErrNoRows
	}
	return toCents(total.V), err
}

// Totals asks the database what each user has spent.
func (c *Client) Totals(ctx context.Context) (map[string]Cents, error) {
	rows, err := c.QueryContext(ctx, c.sql("SELECT user_code, SUM(price) FROM {table} GROUP BY user_code"))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	totals := map[string]Cents{}
	for rows.Next() {
		var user string
		var total float64
		if err := rows.Scan(&user, &total); err != nil {
			return nil, err
		}
		totals[user] = toCents(total)
	}
	return totals, rows.Err()
}

// UserCodes streams the code of every user who has an order. An error is the last thing it yields.
func (c *Client) UserCodes(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		rows, err := c.QueryContext(ctx, c.sql("SELECT DISTINCT user_code FROM {table}"))
		if err != nil {
			yield("", err)
			return
		}
		defer rows.Close()
		for rows.Next() {
			var user string
			if err := rows.Scan(&user); !yield(user, err) || err != nil {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield("", err)
		}
	}
}

// Add inserts a further order. n tells it from the others added, and starts at 0.
func (c *Client) Add(ctx context.Context, n int, user string, amount Cents) error {
	return c.exec(ctx, "INSERT INTO {table} (id, user_code, name, price) VALUES (?, ?, 'added order', ?)",
		c.table.Rows+1+n, user, amount.String())
}

// Reprice changes the nth order that Add has inserted.
func (c *Client) Reprice(ctx context.Context, n int, amount Cents) error {
	return c.exec(ctx, "UPDATE {table} SET price = ? WHERE id = ?", amount.String(), c.table.Rows+1+n)
}

// Reset deletes the orders that Add inserted.
func (c *Client) Reset(ctx context.Context) error {
	return c.exec(ctx, "DELETE FROM {table} WHERE id > ?", c.table.Rows)
}

// Drop removes the table if it exists.
func (c *Client) Drop(ctx context.Context) error { return c.exec(ctx, "DROP TABLE IF EXISTS {table}") }

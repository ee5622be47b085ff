package gateway

import (
	"context"
	"errors"
	"time"

	"github.com/levee/levee"
)

const (
	// permitPatience outlasts the time for which a crashed process keeps its seat.
	permitPatience = 20 * time.Second
	askEvery       = 20 * time.Millisecond
)

// prepared is what a database said of one query.
type prepared struct {
	parameters int
	err        error
}

// prepare has the database prepare a query, under the budget like any other work.
// An error that is returned, not in the result, is that of the connection.
func (d *database) prepare(ctx context.Context, query string) (prepared, error) {
	if d.noPermit != nil {
		return prepared{}, d.noPermit
	}
	result := make(chan prepared, 1) // Do may return before its function does
	try := func(ctx context.Context) error {
		conn, err := d.loads.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		n, err := d.dialect.parameters(ctx, conn, query)
		result <- prepared{n, err}
		return ctx.Err()
	}
	deadline := time.Now().Add(d.patience)
	err := d.origin.Do(ctx, try)
	for errors.Is(err, levee.ErrOverloaded) && time.Now().Before(deadline) { // a newcomer has no permit at first
		time.Sleep(askEvery)
		err = d.origin.Do(ctx, try)
	}
	if errors.Is(err, levee.ErrOverloaded) {
		d.noPermit = err
	}
	if err != nil {
		return prepared{}, err
	}
	return <-result, nil
}

// checkQueries reports to src the queries of k that cannot work, and returns how
// many parameters the key is bound to.
func (d *database) checkQueries(ctx context.Context, k *cacheConfig, src *source) (parameters int) {
	check := func(path, query string) (n int, ok bool) {
		p, err := d.prepare(ctx, query)
		switch origin, shed := "origins."+k.origin, errors.Is(err, levee.ErrOverloaded); {
		case shed && d.strict && d.inFleet:
			src.report(origin+".strict", "got no permit to check the queries; with strict, Redis must be reachable at start (%v)", err)
		case shed:
			src.report(origin, "got no permit to check the queries (%v)", err)
		case err != nil:
			src.report(origin+".url", "cannot connect: %s", src.redact(err.Error()))
		case p.err != nil:
			src.report(path, "does not prepare: %s", src.redact(p.err.Error()))
		}
		return p.parameters, err == nil && p.err == nil
	}
	parameters, ok := check(k.path+".query", k.query)
	if ok && parameters == 0 {
		src.report(k.path+".query", "has no parameter; write %s, without quotes, where the key goes", d.dialect.placeholder())
	}
	if k.Filter != nil {
		if n, ok := check(k.path+".filter.query", k.keysQuery); ok && n > 0 {
			src.report(k.path+".filter.query", "has a parameter, but must list every key")
		}
	}
	return parameters
}

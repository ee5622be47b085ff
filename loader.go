package levee

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/levee/levee/internal/errs"
	"github.com/levee/levee/internal/guard"
	"github.com/levee/levee/internal/miss"
	"github.com/levee/levee/internal/origin"
)

// A loader gives Config.Load and Config.LoadMany one shape: a row for each key.
type loader[K comparable, V any] struct {
	cfg         *Config[K, V]
	log         *loadLog
	warnUnasked sync.Once
}

// load runs under a guard against panics. Its error is what the origin's breaker sees.
func (l *loader[K, V]) load(ctx context.Context, keys []K) ([]miss.Row[V], error) {
	defer l.log.end(l.log.begin(origin.LoadOf(ctx).IDs[0], len(keys)))
	if len(keys) > 1 || l.cfg.Load == nil {
		return l.loadMany(ctx, keys)
	}
	value, err := l.cfg.Load(ctx, keys[0])
	if err != nil {
		return nil, err
	}
	return []miss.Row[V]{{Value: value, Found: true}}, nil
}

func (l *loader[K, V]) loadMany(ctx context.Context, keys []K) ([]miss.Row[V], error) {
	// The loader may sort or change the slice that it is given.
	values, err := l.cfg.LoadMany(ctx, slices.Clone(keys))
	if batch, _ := err.(*BatchError[K]); batch == nil { //nolint:errorlint // No method of err may run yet.
		err = guard.Vet("the loader", err) // those in a BatchError are vetted one by one
	}
	batch, partial := batchErrorAbout(err, keys, values != nil)
	switch {
	case err == nil || partial:
	case len(keys) > 1 && errs.IsNotFound(err): // it does not say of which key
		return nil, fmt.Errorf("levee: LoadMany must leave absent keys out, not fail with %q", err.Error())
	default:
		return nil, err
	}

	rows, failures, matched := make([]miss.Row[V], len(keys)), 0, 0
	var failure error
	for i, key := range keys {
		value, found := values[key]
		if found {
			matched++
		}
		switch err := guard.Vet("the loader", batch.Failed[key]); {
		case err == nil && !found && batch.fromCache:
			rows[i].Err, failure = errRowLeftOut, cmp.Or(failure, errRowLeftOut) // the breaker needs the cause
			failures++
		case err == nil:
			rows[i].Value, rows[i].Found = value, found
		case !errs.IsNotFound(err):
			rows[i].Err, failure = err, err
			failures++
		}
	}
	if matched < len(values) {
		l.warnUnasked.Do(func() { l.logUnasked(keys, values) })
	}
	if failures < len(keys) {
		return rows, nil // the database has answered, so the breaker has nothing to count
	}
	return rows, failure
}

// logUnasked names one key of values that is not among keys. Its row was probably meant for a key
// that is now cached as not found.
func (l *loader[K, V]) logUnasked(keys []K, values map[K]V) {
	unasked := maps.Clone(values)
	for _, key := range keys {
		delete(unasked, key)
	}
	for key := range unasked {
		l.cfg.Logger.Warn("levee: LoadMany returned a key that was not asked for, and its row is ignored; "+
			"if the database ignores case or trailing spaces, normalise keys before you read them, or they count as not found",
			"key", fmt.Sprintf("%.200s", fmt.Sprint(key)))
		return
	}
}

// A loader that passes on another cache's error has probably stopped halfway, so the keys
// that it has left out may well exist.
var errRowLeftOut = errors.New("levee: LoadMany returned no row for the key, and passed on the BatchError of another cache")

// batchErrorAbout returns the BatchError in err, if that is about this very batch.
//
// A key that is neither named nor among the rows is cached as not found. So an error that
// names other keys, or comes without rows, or is joined to another, must fail the whole batch.
func batchErrorAbout[K comparable](err error, keys []K, hasRows bool) (batch BatchError[K], ok bool) {
	for ; err != nil; err = errors.Unwrap(err) {
		found, isBatch := err.(*BatchError[K]) //nolint:errorlint // errors.As would look inside a join too.
		if !isBatch {
			continue
		}
		named := 0
		for _, key := range keys {
			if _, ok := found.Failed[key]; ok {
				named++
			}
		}
		return *found, named > 0 && named == len(found.Failed) && (hasRows || named == len(keys))
	}
	return batch, false
}

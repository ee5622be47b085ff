package main

import (
	"context"
	"encoding/json"
	"iter"
	"net/http"
	"net/url"

	"github.com/levee/levee"
)

// A Row is the cached value.
type Row struct {
	Key      string
	Revision int
}

// A database is the client of the test's database, which counts the loads of all
// processes in one place.
type database struct{ url string }

func (d database) load(ctx context.Context, key string) (Row, error) {
	rows, err := d.loadMany(ctx, []string{key})
	row, found := rows[key]
	if err == nil && !found {
		err = levee.ErrNotFound
	}
	return row, err
}

func (d database) loadMany(ctx context.Context, keys []string) (map[string]Row, error) {
	return d.query(ctx, "/load?"+url.Values{"key": keys}.Encode())
}

func (d database) keys(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		rows, err := d.query(ctx, "/scan")
		if err != nil {
			yield("", err)
			return
		}
		for key := range rows {
			if !yield(key, nil) {
				return
			}
		}
	}
}

func (d database) query(ctx context.Context, path string) (rows map[string]Row, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, d.url+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&rows)
	return rows, err
}

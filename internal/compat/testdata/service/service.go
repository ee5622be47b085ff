package main

import (
	"context"
	"errors"
	"sync"

	"github.com/levee/levee"
)

// A Service holds the calls that a test can make, in the form that net/rpc asks for.
type Service struct {
	cache  *levee.Cache[string, Row]
	origin *levee.Origin
}

// An Answer is the result of one read. A not-found is the zero Answer.
type Answer struct {
	Row    Row
	Source string
}

// Stats is a reading of the process.
type Stats struct {
	Cache  levee.Stats
	Origin levee.OriginStats
}

// Lookup reads all the keys at once, each in a goroutine of its own.
func (s *Service) Lookup(keys []string, answers *[]Answer) error {
	*answers = make([]Answer, len(keys))
	errs := make([]error, len(keys))
	var readers sync.WaitGroup
	for i, key := range keys {
		readers.Go(func() {
			result, err := s.cache.Lookup(context.Background(), key)
			if err == nil {
				(*answers)[i] = Answer{result.Value, result.Source.String()}
			} else if !errors.Is(err, levee.ErrNotFound) {
				errs[i] = err
			}
		})
	}
	readers.Wait()
	return errors.Join(errs...)
}

// GetMany reads the keys as one batch, and answers in their order with no Source.
func (s *Service) GetMany(keys []string, answers *[]Answer) error {
	rows, err := s.cache.GetMany(context.Background(), keys)
	for _, key := range keys {
		*answers = append(*answers, Answer{Row: rows[key]})
	}
	return err
}

// Set caches the row under its key.
func (s *Service) Set(row Row, _ *struct{}) error {
	return s.cache.Set(context.Background(), row.Key, row)
}

// Invalidate invalidates one key.
func (s *Service) Invalidate(key string, _ *struct{}) error {
	return s.cache.Invalidate(context.Background(), key)
}

// InvalidateAll invalidates every key.
func (s *Service) InvalidateAll(_ struct{}, _ *struct{}) error {
	return s.cache.InvalidateAll(context.Background())
}

// Stats reads the counters.
func (s *Service) Stats(_ struct{}, stats *Stats) error {
	*stats = Stats{s.cache.Stats(), s.origin.Stats()}
	stats.Cache.LastError = nil // JSON cannot carry an error
	return nil
}

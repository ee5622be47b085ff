package drill

import (
	"context"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/embedded"
	"github.com/levee/levee/internal/scratch"
)

type redisTarget struct {
	URL string
	Via string // a proxy to dial instead; TLS still checks the URL's host
}

// connect returns a client that gives up by its caller's deadline and does not
// retry, so that a dead Redis costs no strategy more time than it must.
func (t redisTarget) connect() (*redis.Client, error) {
	options, err := redis.ParseURL(t.URL)
	if err != nil {
		return nil, err
	}
	if t.Via != "" {
		options.Addr = t.Via
	}
	options.ContextTimeoutEnabled = true
	options.MaxRetries, options.DialerRetries = -1, 1
	return redis.NewClient(options), nil
}

// openRedis returns a description of what it opened.
func (s *stage) openRedis(ctx context.Context) (note string, err error) {
	switch {
	case s.opts.RedisURL != "":
		s.redis.URL = s.opts.RedisURL
		return s.useOwnRedis(ctx)
	case s.opts.Real:
		if s.redisServer, err = scratch.StartRedis(ctx); err != nil {
			return "", fmt.Errorf("--real: %w", err)
		}
		s.closeLater(s.redisServer.Close)
		s.redis.URL = s.redisServer.URL()
		return "a real server, started for this run", nil
	}
	url, stop, err := embedded.StartRedis()
	if err != nil {
		return "", err
	}
	s.closeLater(func() error { stop(); return nil })
	s.redis.URL = url
	return "embedded (miniredis)", s.connectRedisAdmin(ctx)
}

func (s *stage) useOwnRedis(ctx context.Context) (note string, err error) {
	if err := s.connectRedisAdmin(ctx); err != nil {
		return "", fmt.Errorf("--redis: %w", err)
	}
	s.cleanUps = append(s.cleanUps, s.deleteKeys)
	return fmt.Sprintf("yours at %s, under the keys %s*", s.redisAdmin.Options().Addr, s.prefix), nil
}

func (s *stage) connectRedisAdmin(ctx context.Context) (err error) {
	if s.redisAdmin, err = s.redis.connect(); err != nil {
		return err
	}
	s.closeLater(s.redisAdmin.Close)
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	return s.redisAdmin.Ping(ctx).Err()
}

// deleteKeys removes this run's keys and no others.
func (s *stage) deleteKeys(ctx context.Context) error {
	scan := s.redisAdmin.Scan(ctx, 0, s.prefix+"*", 1000).Iterator()
	keys := slices.Collect(scan.Vals(ctx))
	err := scan.Err()
	for some := range slices.Chunk(keys, 1000) { // a replay can leave millions
		if err == nil {
			err = s.redisAdmin.Unlink(ctx, some...).Err()
		}
	}
	if err != nil {
		return fmt.Errorf("deleting the keys %s*: %w", s.prefix, err)
	}
	return nil
}

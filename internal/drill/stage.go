package drill

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/drill/orders"
	"github.com/levee/levee/internal/scratch"
)

const (
	connectTimeout = 10 * time.Second
	cleanUpTimeout = 30 * time.Second
)

// A stage is the servers of a run.
type stage struct {
	opts     Options
	observer Observer
	cleanUps []func(context.Context) error

	prefix      string // of every Redis key of this run
	redis       redisTarget
	redisAdmin  *redis.Client
	redisServer *scratch.Redis // nil unless the drill started it

	database      orders.Source // through the account whose connections are limited
	adminDatabase orders.Source
	tableName     string

	zooKeeper string
}

func newStage(opts Options, observer Observer) *stage {
	run := strings.ToLower(rand.Text()[:10])
	return &stage{opts: opts, observer: observer, prefix: "levee-drill-" + run, tableName: "levee_drill_" + run}
}

func (s *stage) open(ctx context.Context) error {
	s.observer.Progress("starting the servers")
	redisNote, err := s.openRedis(ctx)
	if err != nil {
		return err
	}
	databaseNote, err := s.openDatabase(ctx)
	if err != nil {
		return err
	}
	s.observer.Note("Redis:    " + redisNote)
	s.observer.Note("Database: " + databaseNote)
	s.observer.Note(s.loadNote())
	if !s.opts.Real && (s.opts.RedisURL == "" || s.opts.DBURL == "") {
		s.observer.Note("Embedded parts only stand in for servers. Add --real to start real ones.")
	}
	return nil
}

// loadNote describes what the scenarios have in common. A crowd has a table and a fleet of
// its own, which its story gives.
func (s *stage) loadNote() string {
	if slices.Equal(s.opts.scenarios(), []*scenario{&crowd}) {
		return fmt.Sprintf("Load:     SUM(price) on an index, slowed to %v; levee's budget is %d", crowdHold, s.opts.Budget)
	}
	return fmt.Sprintf("Load:     SUM(price) over %s, from %s; levee's budget is %d",
		counted(s.opts.Rows, "order"), counted(s.opts.Procs, "process"), s.opts.Budget)
}

func (s *stage) openZooKeeper(ctx context.Context) error {
	if s.zooKeeper != "" {
		return nil
	}
	s.observer.Progress("starting ZooKeeper")
	server, err := scratch.StartZooKeeper(ctx)
	if err != nil {
		return err
	}
	s.closeLater(server.Close)
	s.zooKeeper = server.Addr()
	return nil
}

func (s *stage) closeLater(f func() error) {
	s.cleanUps = append(s.cleanUps, func(context.Context) error { return f() })
}

// finish cleans up after a run that ended with err, and returns the run's error.
func (s *stage) finish(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		err = errInterrupted // whatever failed, failed because of that
	}
	s.observer.Progress("cleaning up")
	return errors.Join(err, s.close())
}

// close has its own time, since the run's context may be why it is called.
func (s *stage) close() (err error) {
	for _, cleanUp := range slices.Backward(s.cleanUps) {
		ctx, cancel := context.WithTimeout(context.Background(), cleanUpTimeout)
		err = errors.Join(err, cleanUp(ctx))
		cancel()
	}
	return err
}

// retry calls f until it succeeds, for at most connectTimeout.
func retry(ctx context.Context, f func() error) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	for {
		if err := f(); err == nil || !sleep(ctx, 50*time.Millisecond) {
			return err
		}
	}
}

package remote

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/levee/levee/internal/needs"
	"github.com/levee/levee/internal/pipe"
)

// rejections counts and logs the errors with which a Redis that is up answers a tier's
// calls. No reader sees them, as the read goes on to the origin.
type rejections struct {
	pipe   *pipe.Pipe
	prefix string
	log    *slog.Logger

	full, other       atomic.Uint64
	logFull, logOther rate.Sometimes
}

func newRejections(p *pipe.Pipe, prefix string, log *slog.Logger) *rejections {
	return &rejections{
		pipe: p, prefix: prefix, log: log,
		logFull: rate.Sometimes{Interval: time.Minute}, logOther: rate.Sometimes{Interval: time.Minute},
	}
}

// Rejected is called with each such error.
func (r *rejections) Rejected(err error) {
	switch {
	case needs.IsFull(err):
		r.full.Add(1)
		r.logFull.Do(func() {
			r.log.Warn("levee: redis is full and stores no value, so each process loads for itself; "+needs.FullRemedy, "error", err)
		})
	case redis.HasErrorPrefix(err, "WRONGTYPE"): // a damaged record, which is counted as such and repaired
	case r.pipe.IsCluster() && pipe.IsResharding(err):
	default:
		r.other.Add(1)
		r.logOther.Do(func() {
			if p := needs.Explain(err, r.prefix); p != nil {
				err = p
			}
			r.log.Error("levee: redis rejects a cache's commands, so each process loads for itself", "error", err)
		})
	}
}

// Rejections counts the calls that Redis has answered with an error, as it was full or for another reason.
func (t *Tier[V]) Rejections() (full, other uint64) {
	return t.rejections.full.Load(), t.rejections.other.Load()
}

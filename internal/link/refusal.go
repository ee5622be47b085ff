package link

import (
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/pipe"
)

var errNoChannel = errors.New("NOPERM this user may not publish to levee's channels")

// vet returns why a shard that is down must not come into use, if anything. It is called
// in each round, before the shard's heartbeat. tag is a hash tag that the shard owns.
func (l *Link) vet(_ *pipe.Shard, _ int) error { return nil }

// explainSubscription words the failure of a subscription.
func (l *Link) explainSubscription(err error) error { return err }

// isRefusal reports whether err needs a change of configuration, not patience.
func isRefusal(err error) bool {
	return err != nil && (redis.IsAuthError(err) || redis.IsPermissionError(err) || errors.Is(err, errNoChannel))
}

// logChange logs the step from one round's problem to the next one's, if it is news.
func (l *Link) logChange(before, problem error) {
	wasFine := before == nil || errors.Is(before, errStarting)
	switch {
	case problem == nil && !wasFine:
		l.log.Info("levee: redis is back")
	case isRefusal(problem) && !isRefusal(before):
		l.log.Error("levee: redis refuses this user; check its password and its rights to levee's keys and channels",
			"error", problem, "pattern", l.names.Prefix+":*")
	case problem != nil && wasFine:
		l.log.Warn("levee: redis is unavailable; reads go to the local tier and the origin", "error", problem)
	}
}

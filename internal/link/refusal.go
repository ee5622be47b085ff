package link

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/needs"
	"github.com/levee/levee/internal/pipe"
)

// errNoChannel is a heartbeat's failure to publish. The trial that follows says more.
var errNoChannel error = &needs.Problem{
	Cause:  "a script could not publish to levee's channels",
	Remedy: "allow this user PUBLISH, and every channel that begins with the prefix",
	OfUser: true,
}

// refusalLasts is how long a shard that has failed its trial is not tried again. A person
// has to act first, and meanwhile the whole fleet is asking.
const refusalLasts = 500 * time.Millisecond

// A vetting is what a link remembers of its shards' trials.
type vetting struct {
	mu     sync.Mutex
	trials map[*pipe.Shard]*trial // those whose findings have yet to be taken, and recent refusals
	warned map[string]bool        // causes that have been logged
	named  map[string]bool        // causes of refusals that have been logged since all was last well
}

type trial struct {
	findings func() needs.Findings
	expires  clock.Instant
}

func newVetting() *vetting {
	return &vetting{trials: map[*pipe.Shard]*trial{}, warned: map[string]bool{}, named: map[string]bool{}}
}

func (l *Link) subject() needs.Subject {
	return needs.Subject{Pipe: l.pipe, Names: l.names, Prefix: l.names.Prefix}
}

// vet returns why a shard that is down must not come into use, if anything. It is called
// in each round, before the shard's heartbeat. tag is a hash tag that the shard owns.
func (l *Link) vet(shard *pipe.Shard, tag int) error {
	v := l.vetting
	t := l.trialOf(v, shard, tag)
	f := t.findings()

	v.mu.Lock()
	defer v.mu.Unlock()
	if len(f.Problems) > 0 {
		t.expires = min(t.expires, clock.Now().Add(refusalLasts))
		var refusal error = f.Problems[0]
		for _, p := range f.Problems[1:] {
			refusal = fmt.Errorf("%w; also, %w", refusal, p)
		}
		return refusal
	}
	delete(v.trials, shard)
	for _, p := range f.Warnings {
		if !v.warned[p.Cause] {
			v.warned[p.Cause] = true
			l.log.Warn("levee: redis refuses a command that only some features need", "error", p, "addr", shard.Addr())
		}
	}
	return f.Silence // any other trouble is for the heartbeat to judge
}

// trialOf returns the shard's trial. If it has to begin one, it begins those of the other
// shards that are down too, so that a whole Cluster takes no longer than one server.
func (l *Link) trialOf(v *vetting, shard *pipe.Shard, tag int) *trial {
	v.mu.Lock()
	defer v.mu.Unlock()
	now := clock.Now()
	maps.DeleteFunc(v.trials, func(_ *pipe.Shard, t *trial) bool { return now >= t.expires })
	if v.trials[shard] == nil {
		others, _ := l.pipe.Shards()
		others = slices.DeleteFunc(slices.Clone(others), func(s *pipe.Shard) bool { return s == shard || s.Up() || v.trials[s] != nil })
		tags := l.subject().Tags(others)
		tags[shard] = tag
		for s, tag := range tags {
			begun := l.subject().Begin(s, tag)
			v.trials[s] = &trial{
				findings: sync.OnceValue(func() needs.Findings { return begun.Wait(l.ctx) }),
				expires:  now.Add(setupRoundTrips * l.patience()),
			}
		}
	}
	return v.trials[shard]
}

// explainSubscription words the failure of a subscription.
func (l *Link) explainSubscription(err error) error {
	if needs.IsFull(err) { // newer servers take no subscriber then
		return fmt.Errorf("redis is full; %s: %w", needs.FullRemedy, err)
	}
	shards, _ := l.pipe.Shards()
	if i := slices.IndexFunc(shards, (*pipe.Shard).Up); i >= 0 {
		if p := l.subject().ExplainSubscription(l.ctx, shards[i], err); p != nil {
			return p
		}
	}
	return err
}

// isRefusal reports whether err needs a change of configuration, not patience.
func isRefusal(err error) bool { return needs.Explain(err, "") != nil }

// logChange logs the step from one round's problem to the next one's, if it is news.
func (l *Link) logChange(before, problem error) {
	v := l.vetting
	v.mu.Lock()
	defer v.mu.Unlock()
	wasFine := before == nil || errors.Is(before, errStarting)
	switch refusal := needs.Explain(problem, l.names.Prefix); {
	case problem == nil && !wasFine:
		clear(v.named)
		l.log.Info("levee: redis is back")
	case refusal != nil && before != nil: // after a good round, the next one's trial names the cause better
		if !v.named[refusal.Cause] {
			v.named[refusal.Cause] = true
			l.logRefusal(problem, refusal)
		}
	case problem != nil && wasFine:
		l.log.Warn("levee: redis is unavailable; reads go to the local tier and the origin", "error", problem)
	}
}

func (l *Link) logRefusal(problem error, refusal *needs.Problem) {
	if !errors.Is(problem, refusal) {
		problem = refusal // it is a bare reply, with no remedy
	}
	if refusal.OfUser {
		l.log.Error("levee: redis refuses this user; check its password and its rights to levee's keys and channels",
			"error", problem, "pattern", l.names.Prefix+":*")
	} else {
		l.log.Error("levee: redis lacks something that levee needs", "error", problem)
	}
}

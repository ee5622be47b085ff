package needs

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/slot"
	"github.com/levee/levee/internal/wire"
)

// A Subject is a Redis to be tried, and the names to try it under.
type Subject struct {
	Pipe  *pipe.Pipe
	Names wire.Names
	// Prefix is the one that remedies name. That of Names is it, or begins with it.
	Prefix string
}

// A trial's key and channel extend those of the heartbeat, so an ACL that lists levee's
// names one by one allows them too. Nobody listens on the channel.
func (s Subject) key(tag int) string { return s.Names.Mark(tag) + ":trial" }
func (s Subject) channel() string    { return s.Names.Echo() + ":trial" }

// Tags returns a hash tag for each of the shards, unless it owns almost no slots.
func (s Subject) Tags(shards []*pipe.Shard) map[*pipe.Shard]int {
	tags := make(map[*pipe.Shard]int)
	for tag := 0; tag < slot.Count && len(tags) < len(shards); tag++ {
		shard := s.Pipe.Shard(s.key(tag))
		if _, found := tags[shard]; !found && slices.Contains(shards, shard) {
			tags[shard] = tag
		}
	}
	return tags
}

// spreadTags have a slot in each eighth of a Cluster, so that one node of several cannot own them all.
var spreadTags = func() (tags [8]int) {
	for part := range tags {
		for slot.Of(wire.Names{}.Mark(tags[part]))*len(tags)/slot.Count != part {
			tags[part]++
		}
	}
	return tags
}()

// tagsBehind returns hash tags that reach what may lie behind the address of the shard that owns tag.
func (s Subject) tagsBehind(tag int) []int {
	if s.Pipe.IsCluster() {
		return []int{tag}
	}
	return spreadTags[:]
}

// A Trial is one round trip to a shard, which no other process notices.
type Trial struct {
	subject Subject
	shard   *pipe.Shard
	steps   []step
	script  *pipe.Call // takes the steps
	plain   []plainCall
}

// A plainCall tries a command that the client sends itself.
type plainCall struct {
	*pipe.Call
	step step
}

// Begin sends a trial to the shard, which may be down, and returns at once. The shard owns tag.
func (s Subject) Begin(shard *pipe.Shard, tag int) *Trial {
	key := s.key(tag)
	plain := []plainCall{
		{storeCourse.script.Call(key), step{command: "EVALSHA"}},
		{pipe.Command(key, "time"), step{command: "TIME"}},
	}
	for _, tag := range s.tagsBehind(tag) {
		plain = append(plain, plainCall{pipe.Command(s.key(tag), "hmget", s.key(tag), "x"), step{command: "HMGET"}})
	}
	return s.begin(shard, tag, storeCourse, plain)
}

func (s Subject) begin(shard *pipe.Shard, tag int, c course, plain []plainCall) *Trial {
	t := &Trial{subject: s, shard: shard, steps: c.steps, plain: plain}
	t.script = c.script.Call(s.key(tag), s.channel()).WithSource()
	calls := []*pipe.Call{t.script}
	for _, p := range plain {
		calls = append(calls, p.Call)
	}
	shard.Probe(calls...)
	return t
}

// Findings are what a trial has shown.
type Findings struct {
	// Problems keep levee from using the shard, and Warnings cost it only a feature.
	Problems, Warnings []*Problem
	// Silence is why the shard did not answer. Trouble is an error in its answer that may
	// pass by itself, such as that it is a replica.
	Silence, Trouble error
}

// A stepError is the reply to a step.
type stepError string

func (e stepError) Error() string { return string(e) }

// RedisError marks it as a reply, as go-redis marks its own.
func (stepError) RedisError() {}

// Wait returns the findings. It may be called again.
func (t *Trial) Wait(ctx context.Context) (f Findings) {
	reply, err := t.script.Reply(len(t.steps))
	if _, replied := errors.AsType[redis.Error](err); err != nil && !replied {
		if p := t.subject.explainHangUp(ctx, t.shard, err, "HELLO", "3"); p != nil {
			return Findings{Problems: []*Problem{p}}
		}
		return Findings{Silence: err}
	}

	var lacks lackList
	note := func(s step, k kind, err error) {
		if redis.HasErrorPrefix(err, "MOVED ") && !t.subject.Pipe.IsCluster() {
			k = isCluster
		}
		switch {
		case k != other && k != passing && k != full:
			lacks.add(s, k, err)
		case err != nil && !pipe.IsResharding(err):
			f.Trouble = cmp.Or(f.Trouble, err)
		}
	}
	note(step{command: "EVAL"}, kindOfError(err), err)
	for i := range reply {
		switch text, k := reply.Text(i), kindOf(reply.Text(i)); {
		case text == "" || strings.Contains(text, "WRONGTYPE") || strings.Contains(text, "no such key"):
			// Those errors follow from the failure of an earlier step.
		case k == other: // each service has its own words for it
			note(t.steps[i], notInScripts, stepError(text))
		default:
			note(t.steps[i], k, stepError(text))
		}
	}
	for _, p := range t.plain {
		// If the connection could not be set up, each call has the error of that.
		if failure := p.Err(); !errors.Is(failure, err) {
			note(p.step, kindOfError(failure), failure)
		}
	}

	for _, l := range lacks {
		if p := l.problem(t.subject.Prefix); l.use == always {
			f.Problems = append(f.Problems, p)
		} else {
			f.Warnings = append(f.Warnings, p)
		}
	}
	return f
}

// A lackList has one lack for each kind and use.
type lackList []lack

func (list *lackList) add(s step, k kind, err error) {
	i := slices.IndexFunc(*list, func(l lack) bool { return l.kind == k && l.use == s.use })
	if i < 0 {
		i, *list = len(*list), append(*list, lack{kind: k, use: s.use, err: err})
	}
	command := commandIn(err, s.command)
	if l := &(*list)[i]; !slices.Contains(l.commands, command) {
		l.commands = append(l.commands, command)
	}
}

var quotedCommand = regexp.MustCompile("(?:unknown command|to run the) ['`]([\\w|-]+)['`]")

// commandIn returns the command that err is about. That is not the one that was sent if
// the client's own commands have failed to set up the connection.
func commandIn(err error, sent string) string {
	if match := quotedCommand.FindStringSubmatch(replyOf(err)); match != nil {
		return strings.ToUpper(match[1])
	}
	return sent
}

// ExplainSubscription returns the problem that the failure of a subscription on the shard shows, or nil.
func (s Subject) ExplainSubscription(ctx context.Context, shard *pipe.Shard, err error) *Problem {
	l := lack{kind: kindOfError(err), commands: []string{"SUBSCRIBE"}, err: err}
	if p := l.problem(s.Prefix); p != nil {
		return p
	}
	return s.explainHangUp(ctx, shard, err, "SUBSCRIBE", s.channel())
}

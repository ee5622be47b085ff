package needs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A Problem is something about a Redis that a person has to change.
type Problem struct {
	Cause, Remedy string
	// Reply is what Redis said, if anything.
	Reply string
	// OfUser is whether the remedy lies in the user's password or rights.
	OfUser bool

	err error
}

func (p *Problem) Error() string {
	if p.Reply == "" {
		return p.Cause + "; " + p.Remedy
	}
	return fmt.Sprintf("%s (%s); %s", p.Cause, p.Reply, p.Remedy)
}

func (p *Problem) Unwrap() error { return p.err }

// A kind is a way in which Redis turns a command away.
type kind int

const (
	other kind = iota
	passing
	full
	noLogin
	noCommandRight
	noChannelRight
	noKeyRight
	noDatabase
	protected
	notCluster
	notSentinel
	isCluster
	literalKeys
	notInScripts
	unknownCommand
)

// kindOf goes by the reply's words. Its code is no guide: inside a script most refusals
// come back as ERR, and each version and service wraps them in its own way.
func kindOf(reply string) kind {
	lower := strings.ToLower(reply)
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(lower, part) })
	}
	switch acl := has("noperm", "acl failure", "user executing the script"); {
	case acl && has("can't run", "to run"):
		return noCommandRight
	case acl && has("channel"):
		return noChannelRight
	case acl:
		return noKeyRight
	case has("oom command"):
		return full
	case has("wrongpass", "noauth", "unauthenticated", "invalid password", "without any password configured"):
		return noLogin
	case has("db index is out of range", "select is not allowed"):
		return noDatabase
	case has("protected mode"):
		return protected
	case has("cluster support disabled"):
		return notCluster
	case has("unknown command 'sentinel'", "unknown command `sentinel`"):
		return notSentinel
	case has("keys array"):
		return literalKeys
	case has("readonly", "read only", "loading", "misconf", "noreplicas", "masterdown"),
		has("clusterdown", "cluster is down", "not served", "tryagain", "non local key", "migrat", "rehashing"):
		return passing
	case has("not allowed from script"):
		return notInScripts
	case has("unknown command", "unknown redis command", "unknown valkey command", "unknown subcommand", "unsupported command", "not support"):
		return unknownCommand
	}
	return other
}

// A lack is a refusal of some commands, all for the same reason.
type lack struct {
	kind     kind
	commands []string // empty if they are not known
	use      use
	err      error
}

// problem returns nil if the lack needs only patience, or is not understood.
func (l lack) problem(prefix string) *Problem {
	p := &Problem{Reply: replyOf(l.err), err: l.err}
	commands := cmp.Or(strings.Join(l.commands, ", "), "a command that levee needs")
	switch l.kind {
	case noLogin:
		p.Cause, p.Remedy = "redis does not accept the user or the password", "correct them in the URL"
	case noCommandRight:
		p.Cause, p.Remedy = "this user may not run "+commands, "run levee check to learn which, and add it to the user's ACL"
		if len(l.commands) > 0 {
			p.Remedy = "add +" + strings.ToLower(strings.Join(l.commands, " +")) + " to the user's ACL"
		}
	case noChannelRight:
		p.Cause, p.Remedy = "this user may not use levee's channels", "add &"+prefix+":* to the user's ACL"
	case noKeyRight:
		p.Cause, p.Remedy = "this user may not use levee's keys", "add ~"+prefix+":* to the user's ACL, or choose a prefix that it allows"
	case noDatabase:
		p.Cause, p.Remedy = "this server does not have the database that the URL names", "use database 0"
	case protected:
		p.Cause, p.Remedy = "this server is in protected mode", "give it a password, and put that in the URL"
	case notCluster:
		p.Cause, p.Remedy = "this server is not a Redis Cluster", "use redis:// or rediss://, or a *redis.Client"
	case notSentinel:
		p.Cause, p.Remedy = "this server is not a sentinel", "give the sentinels' addresses, or use redis://"
	case isCluster:
		p.Cause, p.Remedy = "this server is one node of a Redis Cluster", "use redis+cluster:// or rediss+cluster://, or a *redis.ClusterClient"
	case literalKeys:
		p.Cause = "this service takes only scripts that name each key as a literal KEYS[n]"
		p.Remedy = "turn that check off (on Alibaba Tair, set script_check_enable to 0), or connect to the shards with redis+cluster://"
	case notInScripts:
		p.Cause = "scripts on this service may not call " + commands
		p.Remedy = "use a plan that runs scripts on ordinary Redis nodes, not a serverless one or one behind a proxy"
		if slices.Contains(l.commands, "PUBLISH") {
			p.Remedy += " (on Alibaba Tair, set script_check_enable to 0 or use direct connection mode)"
		}
	case unknownCommand:
		p.Cause = "this server or its proxy does not have " + commands
		p.Remedy = "connect to Redis itself, version 6.2 or later, and remove any rename-command for it"
	default:
		return nil
	}
	p.OfUser = slices.Contains([]kind{noLogin, noCommandRight, noChannelRight, noKeyRight}, l.kind)
	if l.use != always {
		p.Cause += ", so " + string(l.use)
	}
	return p
}

// replyOf leaves out the arguments that Redis quotes with an unknown command. Those of AUTH are a password.
func replyOf(err error) string {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		err = reply
	}
	text, _, _ := strings.Cut(err.Error(), ", with args beginning with")
	return text
}

func kindOfError(err error) kind {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		return kindOf(reply.Error())
	}
	return other
}

// Explain returns the problem that err shows. It returns nil for one that may pass by itself,
// such as an outage or a full server. prefix is the Store's.
func Explain(err error, prefix string) *Problem {
	if p, ok := errors.AsType[*Problem](err); ok {
		return p
	}
	if err == nil {
		return nil
	}
	l := lack{kind: kindOfError(err), err: err}
	if command := commandIn(err, ""); command != "" {
		l.commands = []string{command}
	}
	return l.problem(prefix)
}

// IsFull reports whether err says that Redis has no memory left.
func IsFull(err error) bool { return kindOfError(err) == full }

// FullRemedy is what to do about that.
const FullRemedy = "raise maxmemory, or set maxmemory-policy to allkeys-lru"

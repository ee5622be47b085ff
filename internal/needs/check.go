package needs

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

// A Report is what Check has found.
type Report struct {
	Cluster bool
	Masters []Master
	// HiddenShards is how many shards were found behind a lone address. It is 1 for one
	// server, 0 if that is not known, and SomeShards if they could not be counted.
	HiddenShards int
	// Problems and Warnings are as in Findings.
	Problems, Warnings []Finding
}

// SomeShards stands for more shards than one.
const SomeShards = -1

// A Master is one address that takes commands. What it would not tell is zero.
type Master struct {
	Addr                  string
	RoundTrip             time.Duration
	Version               string
	Policy                string // of eviction
	UsedMemory, MaxMemory int64
}

// A Finding is a problem, and the masters of a Cluster that have it.
type Finding struct {
	*Problem
	Addrs []string
}

// Check tries all that levee needs, under a prefix of its own that begins with the given one.
// Each key that it makes is gone when the script that made it ends. patience bounds each wait.
func Check(ctx context.Context, client redis.UniversalClient, prefix string, patience time.Duration) (*Report, error) {
	p, err := pipe.New(client, patience)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	s := Subject{Pipe: p, Names: wire.NewNames(prefix+":check", p.DB()), Prefix: prefix}
	r := &Report{Cluster: p.IsCluster()}
	shards, err := awaitShards(ctx, p)
	if err != nil {
		r.add("", Findings{Problems: []*Problem{s.explainFailure(err)}})
		return r, ctx.Err()
	}

	tags := s.Tags(shards)
	shards = slices.SortedFunc(maps.Keys(tags), func(a, b *pipe.Shard) int { return strings.Compare(a.Addr(), b.Addr()) })
	r.Masters = make([]Master, len(shards))
	findings := make([]Findings, len(shards))
	var checks sync.WaitGroup
	for i, shard := range shards {
		checks.Go(func() { r.Masters[i], findings[i] = s.checkMaster(ctx, shard, tags) })
	}
	checks.Wait()
	for i, shard := range shards {
		r.add(shard.Addr(), findings[i])
	}
	if r.Cluster {
		r.add("", s.checkCoverage())
	} else if r.Masters[0].RoundTrip > 0 {
		var f Findings
		r.HiddenShards, f = s.checkHiddenShards(shards[0])
		if len(r.Problems) == 0 { // or these would only repeat them
			r.add("", f)
		}
	}
	return r, ctx.Err()
}

func (r *Report) add(addr string, f Findings) {
	merge := func(list *[]Finding, problems []*Problem) {
		for _, p := range problems {
			i := slices.IndexFunc(*list, func(f Finding) bool { return f.Cause == p.Cause })
			if i < 0 {
				i, *list = len(*list), append(*list, Finding{Problem: p})
			}
			if found := &(*list)[i]; r.Cluster && addr != "" && !slices.Contains(found.Addrs, addr) {
				found.Addrs = append(found.Addrs, addr)
			}
		}
	}
	merge(&r.Problems, f.Problems)
	merge(&r.Warnings, f.Warnings)
}

func awaitShards(ctx context.Context, p *pipe.Pipe) ([]*pipe.Shard, error) {
	for timeout := time.After(p.Timeout()); ; {
		if shards, err := p.Shards(); len(shards) > 0 || err != nil {
			return shards, err
		}
		select {
		case <-p.Changes():
		case <-timeout:
			return nil, &Problem{
				Cause:  fmt.Sprintf("no master with slots was found within %v", p.Timeout()),
				Remedy: "check that the nodes answer, and that the Cluster has been created",
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// explainFailure words any error, also one that a Store would wait out.
func (s Subject) explainFailure(err error) *Problem {
	if p := Explain(err, s.Prefix); p != nil {
		return p
	}
	p := &Problem{Reply: replyOf(err), err: err}
	switch _, replied := errors.AsType[redis.Error](err); {
	case IsFull(err):
		p.Cause, p.Remedy = "redis is full, and stores no value", FullRemedy
	case strings.Contains(p.Reply, "READONLY"):
		p.Cause, p.Remedy = "this server is a replica", "give the master's address, or use redis+sentinel://"
	case errors.As(err, new(x509.UnknownAuthorityError)):
		p.Cause, p.Remedy = "the server's certificate is from an unknown authority", "add tls_ca_file=PATH to the URL"
	case errors.As(err, new(x509.HostnameError)):
		p.Cause, p.Remedy = "the server's certificate is for another name", "use that name as the host, or add tls_server_name=NAME to the URL"
	case strings.Contains(err.Error(), "tls: certificate required"): // crypto/tls has no type for this
		p.Cause, p.Remedy = "the server wants a client certificate", "add tls_cert_file=PATH and tls_key_file=PATH to the URL"
	case replied:
		p.Cause, p.Remedy = "redis cannot serve levee now", "try again, and look at the server's log if it stays so"
	default:
		p.Cause, p.Remedy = "redis cannot be reached", "check the host and the port, and whether it takes TLS (rediss://) or not (redis://)"
	}
	return p
}

// storeScript is refused by a full server, as it begins with a write that takes memory.
var storeScript = pipe.NewScript(`
redis.call('SET', KEYS[1], 'x', 'PX', 1000)
return redis.call('DEL', KEYS[1])`)

func (s Subject) checkMaster(ctx context.Context, shard *pipe.Shard, tags map[*pipe.Shard]int) (Master, Findings) {
	m, tag := Master{Addr: shard.Addr()}, tags[shard]
	key := s.key(tag)
	f := s.Begin(shard, tag).Wait(ctx)
	if f.Silence == nil {
		m.measure(shard, key)
	}
	if m.RoundTrip == 0 { // no command gets through
		if err := cmp.Or(f.Silence, f.Trouble); err != nil {
			f.Problems = append(f.Problems, s.explainFailure(err))
		}
		return m, f
	}

	var plain []plainCall
	if s.Pipe.IsCluster() {
		plain = append(plain, plainCall{pipe.Command(key, "command", "info", "get"), step{command: "COMMAND", use: routing}})
		if !strings.HasPrefix(m.Version, "Redis 6.") {
			plain = append(plain, plainCall{pipe.Command(key, "cluster", "shards"), step{command: "CLUSTER|SHARDS", use: routing}})
		}
	}
	f.Warnings = slices.Concat(f.Warnings, s.begin(shard, tag, checkCourse, plain).Wait(ctx).Warnings, m.warnings())

	if len(f.Problems) == 0 {
		for _, tag := range s.tagsBehind(tag) {
			if err := cmp.Or(f.Trouble, probe(shard, storeScript.Call(s.key(tag))).Err()); err != nil {
				f.Problems = []*Problem{s.explainFailure(err)}
				break
			}
		}
	}
	if p := s.checkPubSub(ctx, shard, tags); p != nil {
		f.Problems = append(f.Problems, p)
	}
	return m, f
}

func probe(shard *pipe.Shard, call *pipe.Call) *pipe.Call {
	shard.Probe(call)
	return call
}

// measure takes the median of some round trips, and what INFO tells.
func (m *Master) measure(shard *pipe.Shard, key string) {
	var trips [5]time.Duration
	for i := range trips {
		began := time.Now()
		// A refusal of PING itself takes a round trip like any other reply.
		if err := probe(shard, pipe.Command(key, "ping")).Err(); err != nil && !strings.Contains(strings.ToLower(replyOf(err)), "ping") {
			return
		}
		trips[i] = max(time.Since(began), 1)
	}
	slices.Sort(trips[:])
	m.RoundTrip = trips[len(trips)/2]

	reply, _ := probe(shard, pipe.Command(key, "info")).Result() // without it, the fields stay zero
	text, _ := reply.(string)
	info := make(map[string]string)
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		info[name] = value
	}
	if version := info["valkey_version"]; version != "" {
		m.Version = "Valkey " + version
	} else if version := info["redis_version"]; version != "" {
		m.Version = "Redis " + version
	}
	m.Policy = info["maxmemory_policy"]
	m.UsedMemory, _ = strconv.ParseInt(info["used_memory"], 10, 64)
	m.MaxMemory, _ = strconv.ParseInt(info["maxmemory"], 10, 64)
}

// farRoundTrip is half of a Store's default Timeout.
const farRoundTrip = 125 * time.Millisecond

func (m *Master) warnings() (list []*Problem) {
	warn := func(cause, remedy string) { list = append(list, &Problem{Cause: cause, Remedy: remedy}) }
	switch {
	case m.Policy == "noeviction" && m.MaxMemory == 0:
		warn("redis has no memory limit and evicts nothing", "set maxmemory, and maxmemory-policy to allkeys-lru")
	case m.Policy == "noeviction":
		warn("redis evicts nothing, so it will store no value once it is full", "set maxmemory-policy to allkeys-lru")
	case strings.HasPrefix(m.Policy, "volatile-"):
		warn("redis never evicts a value whose TTL is Forever", "if a cache has that TTL, set maxmemory-policy to allkeys-lru")
	}
	if m.RoundTrip > farRoundTrip {
		warn("the round trip is over half of the default Timeout", "set StoreConfig.Timeout above twice the round trip")
	}
	return list
}

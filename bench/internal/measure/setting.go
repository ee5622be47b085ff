package measure

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
	"github.com/levee/levee/internal/scratch"
)

// readTimeout is long enough that no read reaches its deadline.
const readTimeout = 10 * time.Second

// A setting is the conditions under which a measurement runs, which are the same
// for every contender.
type setting struct {
	suffix   string          // ends the title, and is empty in the plain setting
	servers  []*redis.Client // one for each master
	admin    redis.Cmdable   // reaches every key
	deadline bool            // whether each read gets a context of its own, with a deadline
}

// An adaptable measurement runs in whichever setting it is given.
type adaptable func(*Lab, context.Context, setting) error

func (l *Lab) plainSetting() setting {
	return setting{servers: []*redis.Client{l.redis.Client()}, admin: l.redis.Client()}
}

func plain(run adaptable) func(*Lab, context.Context) error {
	return func(l *Lab, ctx context.Context) error { return run(l, ctx, l.plainSetting()) }
}

func withDeadline(run adaptable) func(*Lab, context.Context) error {
	return func(l *Lab, ctx context.Context) error {
		in := l.plainSetting()
		in.suffix, in.deadline = ", with a deadline", true
		return run(l, ctx, in)
	}
}

// onCluster starts a Cluster for one measurement, so that the traffic between its
// nodes disturbs no other.
func onCluster(run adaptable) func(*Lab, context.Context) error {
	return func(l *Lab, ctx context.Context) error {
		cluster, err := scratch.StartCluster(ctx)
		if err != nil {
			return err
		}
		defer cluster.Close()
		admin := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{cluster.Nodes()[0].Addr()}})
		defer admin.Close()
		in := setting{suffix: ", on a Cluster", admin: admin}
		for _, node := range cluster.Nodes() {
			in.servers = append(in.servers, node.Client())
		}
		return run(l, ctx, in)
	}
}

// target keeps a target for the plain setting, as the others have none.
func (in setting) target(b report.Bound) report.Bound {
	if in.suffix != "" {
		return report.NoTarget
	}
	return b
}

// open returns a client of the setting's Redis, whatever address s has.
func (in setting) open(ctx context.Context, c contender.Contender, s contender.Setup) (*contender.Client, error) {
	s.Addr, s.Cluster = in.servers[0].Options().Addr, len(in.servers) > 1
	client, err := c.Open(ctx, s)
	if err != nil || !in.deadline {
		return client, err
	}
	get := client.Get
	client.Get = func(_ context.Context, key string) (work.Product, error) {
		// A parent that all reads shared would make them wait for its lock. That time
		// would be added to both sides of a ratio, and flatter the slower one.
		ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
		defer cancel()
		return get(ctx, key)
	}
	return client, nil
}

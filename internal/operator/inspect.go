package operator

import (
	"context"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/remote"
)

// A Report is what Redis holds for one key. Its JSON is a public format.
type Report struct {
	Cache    string `json:"cache"`
	Key      string `json:"key"`
	RedisKey string `json:"redis_key"`
	Exists   bool   `json:"exists"`
	// Generation is 0 if Redis has lost it.
	Generation int64     `json:"generation"`
	Versions   []version `json:"versions"`
	Lease      *lease    `json:"lease"`
	LagLeft    span      `json:"replica_lag_left_seconds"`
	Damage     []string  `json:"damage"`
}

type version struct {
	Name   string `json:"version"`
	State  string `json:"state"`
	Size   int    `json:"size_bytes"`
	Damage string `json:"damage,omitempty"`
	*header

	// At most one is set, as a JSON string cannot hold other bytes than UTF-8.
	Text   *string `json:"value,omitempty"`
	Binary []byte  `json:"value_base64,omitempty"`
}

// A header is what only an undamaged version has.
type header struct {
	Age         span  `json:"age_seconds"`
	TTL         span  `json:"ttl_seconds"`
	TTLLeft     span  `json:"ttl_left_seconds"`
	StaleWindow span  `json:"stale_window_seconds"`
	StaleLeft   span  `json:"stale_left_seconds"`
	NotFound    bool  `json:"not_found"`
	Lagging     bool  `json:"lagging"`
	Generation  int64 `json:"generation"`
	Current     bool  `json:"generation_current"`
	tagging
}

type lease struct {
	Token   string `json:"token"`
	State   string `json:"state"`
	Left    span   `json:"left_seconds"`
	Waiters bool   `json:"waiters"`
}

// Inspect reads the record of the key with the given text, and its values if asked.
// It sends only GET, HGETALL and TIME, and for tags ZMSCORE and ZRANGE: a Store would write
// heartbeats, and a read through a Cache would repair the damage that is being looked for.
func Inspect(ctx context.Context, t Target, id string, withValues bool) (*Report, error) {
	client, err := t.connect(id)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	asking, cancel := context.WithTimeout(ctx, t.Patience)
	defer cancel()

	r := &Report{Cache: t.Cache, Key: id, RedisKey: t.names().Record(id), Versions: []version{}, Damage: []string{}}
	fields, err := client.HGetAll(asking, r.RedisKey).Result()
	if redis.HasErrorPrefix(err, "WRONGTYPE") {
		r.Damage = append(r.Damage, "the record is not a hash")
	} else if err != nil {
		return nil, fmt.Errorf("reading from Redis: %w", err)
	}
	r.Exists = len(fields) > 0 || err != nil

	// These come after the record, so that it is never newer than they are.
	g, err := readGeneration(asking, client, t.names())
	if err != nil {
		return nil, err
	} else if !g.exists && !r.Exists {
		return nil, t.unknown()
	}
	if r.Generation = g.number; g.number == 0 {
		r.Damage = append(r.Damage, "the cache's generation is missing or cannot be read")
	}
	now, err := timeAt(asking, client, r.RedisKey)
	if err != nil {
		return nil, fmt.Errorf("reading the time from Redis: %w", err)
	}
	anchor := clock.Anchor{Local: clock.Now(), Redis: clock.Stamp(now.UnixMicro())}
	judgeTags := func(found remote.Version) tagging { return t.judgeTags(asking, client, found) }
	r.describe(remote.Inspect(fields, anchor), anchor.Local, judgeTags, withValues)
	if ctx.Err() != nil { // an interrupt is no finding about the tags
		return nil, ctx.Err()
	}
	return r, nil
}

// timeAt asks the server that owns key, since a record's times are on its clock.
func timeAt(ctx context.Context, client redis.UniversalClient, key string) (time.Time, error) {
	if cluster, ok := client.(*redis.ClusterClient); ok {
		master, err := cluster.MasterForKey(ctx, key)
		if err != nil {
			return time.Time{}, err
		}
		client = master
	}
	return client.Time(ctx).Result()
}

func (r *Report) describe(c remote.Contents, now clock.Instant, judgeTags func(remote.Version) tagging, withValues bool) {
	r.Damage = append(r.Damage, c.Damage...)
	r.LagLeft = between(now, c.LagEnd)
	for _, found := range c.Versions {
		v := r.version(found, now, judgeTags(found))
		switch {
		case !withValues || found.Absent:
		case utf8.Valid(found.Data):
			v.Text = new(string(found.Data))
		default:
			v.Binary = found.Data
		}
		r.Versions = append(r.Versions, v)
	}
	if l := c.Lease; l != nil {
		r.Lease = &lease{Token: l.Token, State: "held", Left: between(now, l.End), Waiters: l.Waited}
		if l.End <= now {
			r.Lease.State = "expired"
		} else if l.Generation < r.Generation {
			r.Lease.State = "outdated"
		}
	}
}

func (r *Report) version(found remote.Version, now clock.Instant, tagged tagging) version {
	v := version{Name: found.Name, State: "damaged", Size: len(found.Data), Damage: found.Damage}
	if v.Damage != "" {
		return v
	}
	v.header = &header{
		Age: between(found.Born, now), TTL: span(found.TTL), TTLLeft: between(now, found.Fresh),
		StaleWindow: between(found.Fresh, found.Keep), StaleLeft: between(max(now, found.Fresh), found.Keep),
		NotFound: found.Absent, Lagging: found.Lagging, Generation: found.Generation,
		Current: r.Generation != 0 && found.Generation >= r.Generation, tagging: tagged,
	}
	switch {
	case v.TagsState == "outdated":
		v.State = "outdated"
	case r.Generation == 0:
		v.State = "unknown" // a running process would put the old one back, and a new process a later one
	case !v.Current:
		v.State = "outdated"
	case v.TagsState == "unknown" && now < found.Keep:
		v.State = "unknown"
	case now < found.Fresh:
		v.State = "fresh"
	case now < found.Keep:
		v.State = "stale"
	default:
		v.State = "expired"
	}
	return v
}

func between(from, to clock.Instant) span {
	if to <= from {
		return 0
	}
	return span(to.Sub(from))
}

// Package redisurl builds the go-redis client that a URL describes.
package redisurl

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/levee/levee/internal/secreturl"
)

// Client returns the client. Its errors hold no part of a password.
//
// The clients try each dial and command once: the link does the retrying.
func Client(raw string) (redis.UniversalClient, error) {
	raw = strings.TrimSpace(raw)
	client, err := newClient(raw)
	if err != nil {
		return nil, errors.New(secreturl.Hide(err.Error(), raw))
	}
	return client, nil
}

func newClient(raw string) (redis.UniversalClient, error) {
	u, deployment, hosts, err := splitURL(raw)
	if err != nil {
		return nil, err
	}
	secure, err := takeTLSParameters(u)
	if err != nil {
		return nil, err
	}
	noMaintenance := &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	switch deployment {
	case "sentinel":
		o, err := sentinelOptions(u, hosts)
		if err != nil {
			return nil, err
		}
		if err := secure.apply(o.TLSConfig); err != nil {
			return nil, err
		}
		o.Dialer = nodeDialer(o.TLSConfig, o.SentinelAddrs, o.DialTimeout)
		o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled = -1, 1, true
		return redis.NewFailoverClient(o), nil
	case "cluster":
		if path := strings.Trim(u.Path, "/"); path != "" && path != "0" {
			return nil, errors.New("a Cluster has only database 0")
		}
		o, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return nil, err
		}
		o.Addrs = append(o.Addrs, withPort(hosts[1:], "6379")...)
		// go-redis leaves the name out if the URL has its tls_verify_node_host.
		ownHostOnly := o.TLSConfig != nil && o.TLSConfig.ServerName == ""
		if o.TLSConfig != nil {
			o.TLSConfig.ServerName = "" // each node has its own
		}
		if err := secure.apply(o.TLSConfig); err != nil {
			return nil, err
		}
		if !ownHostOnly {
			o.Dialer = nodeDialer(o.TLSConfig, o.Addrs, o.DialTimeout)
		}
		o.DialerRetries, o.ContextTimeoutEnabled, o.MaintNotificationsConfig = 1, true, noMaintenance
		return redis.NewClusterClient(o), nil
	default:
		if len(hosts) > 1 {
			return nil, errors.New("several hosts need redis+sentinel:// or redis+cluster://")
		}
		o, err := redis.ParseURL(u.String())
		if err != nil {
			return nil, err
		}
		if err := secure.apply(o.TLSConfig); err != nil {
			return nil, err
		}
		o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.MaintNotificationsConfig = -1, 1, true, noMaintenance
		return redis.NewClient(o), nil
	}
}

// splitURL returns the URL with its plain scheme and first host, as go-redis reads
// them, and what it took out.
func splitURL(raw string) (u *url.URL, deployment string, hosts []string, err error) {
	scheme, rest, _ := strings.Cut(raw, "://")
	scheme, deployment, _ = strings.Cut(strings.ToLower(scheme), "+")
	switch scheme + "+" + deployment {
	case "redis+", "rediss+", "unix+", "redis+sentinel", "rediss+sentinel", "redis+cluster", "rediss+cluster":
	default:
		return nil, "", nil, errors.New("it must begin with redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://")
	}
	if err := secreturl.Check(raw); err != nil {
		return nil, "", nil, err
	}

	end := strings.IndexAny(rest+"/", "/?#")
	start := strings.LastIndexByte(rest[:end], '@') + 1
	hosts = strings.Split(rest[start:end], ",")
	u, err = url.Parse(scheme + "://" + rest[:start] + hosts[0] + rest[end:])
	if err != nil {
		return nil, "", nil, secreturl.ErrMalformed
	}
	return u, deployment, hosts, nil
}

func sentinelOptions(u *url.URL, hosts []string) (*redis.FailoverOptions, error) {
	query := u.Query()
	master := query.Get("master_name")
	if master == "" {
		master, u.Path, _ = strings.Cut(strings.TrimPrefix(u.Path, "/"), "/")
	}
	if master == "" {
		return nil, errors.New("it needs the master's name, as in redis+sentinel://host:26379/mymaster")
	}
	sentinelUser, sentinelPassword := query.Get("sentinel_username"), query.Get("sentinel_password")
	query.Del("sentinel_username")
	query.Del("sentinel_password")
	u.RawQuery, u.Host = query.Encode(), withPort(hosts, "26379")[0]

	o, err := redis.ParseFailoverURL(u.String())
	if err != nil {
		return nil, err
	}
	if o.ReplicaOnly || o.RouteByLatency || o.RouteRandomly {
		return nil, fmt.Errorf("it reads from replicas of %q, which can hand back a value that has been invalidated", master)
	}
	o.MasterName = master
	o.SentinelAddrs = append(o.SentinelAddrs, withPort(hosts[1:], "26379")...)
	if o.TLSConfig != nil {
		o.TLSConfig.ServerName = "" // each server has its own
	}
	// go-redis takes user:password@ to be the sentinels', and the data servers'
	// from the query. A URL written that way keeps its meaning.
	if o.Password == "" {
		o.Username, o.Password = cmp.Or(o.Username, o.SentinelUsername), o.SentinelPassword
		o.SentinelUsername, o.SentinelPassword = "", ""
	}
	o.SentinelUsername, o.SentinelPassword = cmp.Or(sentinelUser, o.SentinelUsername), cmp.Or(sentinelPassword, o.SentinelPassword)
	return o, nil
}

func withPort(hosts []string, port string) (addrs []string) {
	for _, host := range hosts {
		u := url.URL{Host: host}
		addrs = append(addrs, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)))
	}
	return addrs
}

package testserver

import (
	"context"
	"crypto/tls"
	"testing"

	"github.com/levee/levee/internal/scratch"
)

// RedisServer is one Redis server, with Addr, URL, Client and Kill besides the methods below.
type RedisServer struct {
	*scratch.Redis
	t testing.TB
}

// Redis starts a server without persistence. args are further arguments of
// redis-server, and override that.
func Redis(t testing.TB, args ...string) *RedisServer {
	t.Helper()
	server := start(t, func(ctx context.Context) (*scratch.Redis, error) { return scratch.StartRedis(ctx, args...) })
	return &RedisServer{server, t}
}

// RedisTLS starts a server that speaks only TLS, and returns a configuration that trusts it.
func RedisTLS(t testing.TB) (*RedisServer, *tls.Config) {
	t.Helper()
	var config *tls.Config
	server := start(t, func(ctx context.Context) (r *scratch.Redis, err error) {
		r, config, err = scratch.StartRedisTLS(ctx)
		return r, err
	})
	return &RedisServer{server, t}, config
}

// Certificate writes a certificate for the hosts, from an authority of its own.
func Certificate(t testing.TB, hosts ...string) *scratch.Certificate {
	t.Helper()
	cert, err := scratch.NewCertificate(t.TempDir(), hosts...)
	check(t, err)
	return cert
}

// Restart kills the server if it runs, starts it on the same port and
// directory, and waits until it answers.
func (r *RedisServer) Restart() {
	r.t.Helper()
	check(r.t, r.Redis.Restart(context.Background()))
}

// Freeze stops the server's process, leaving its sockets open.
func (r *RedisServer) Freeze() {
	r.t.Helper()
	check(r.t, r.Redis.Freeze())
}

// Thaw lets a frozen server go on.
func (r *RedisServer) Thaw() {
	r.t.Helper()
	check(r.t, r.Redis.Thaw())
}

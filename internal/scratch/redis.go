package scratch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Redis is a Redis or Valkey server. Its methods may be called concurrently.
type Redis struct {
	program string
	dir     string
	port    int
	args    func(port string) []string
	ready   func(*server) bool
	cert    *Certificate // nil without TLS
	admin   *redis.Client

	mu     sync.Mutex
	server *server
}

// StartRedis starts a server without persistence. args are further arguments
// of redis-server, and override that.
func StartRedis(ctx context.Context, args ...string) (*Redis, error) {
	return startRedis(ctx, nil, args)
}

func startRedis(ctx context.Context, cert *Certificate, args []string) (*Redis, error) {
	r, err := newRedis()
	if err != nil {
		return nil, err
	}
	r.cert = cert
	r.args = func(port string) []string { return slices.Concat(r.baseArgs(port), args) }
	var password string
	if i := slices.Index(args, "--requirepass"); i >= 0 && i+1 < len(args) {
		password = args[i+1]
	}
	return r.start(ctx, password)
}

func (r *Redis) baseArgs(port string) []string {
	return append(r.cert.listenArgs(port), "--save", "", "--appendonly", "no")
}

func findRedis() (string, error) { return find("redis-server", "valkey-server") }

// guardsDebug reports whether the server needs an option to allow DEBUG. Redis 6 does not,
// and would not start with it.
var guardsDebug = sync.OnceValue(func() bool {
	program, _ := findRedis()
	version, _ := exec.Command(program, "--version").Output() // starting the server reports any failure
	return !strings.Contains(string(version), " v=6.")
})

func newRedis() (*Redis, error) {
	program, err := findRedis()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "levee-redis-")
	if err != nil {
		return nil, err
	}
	return &Redis{program: program, dir: dir, ready: printed("Ready to accept")}, nil
}

func (r *Redis) start(ctx context.Context, password string) (*Redis, error) {
	err := onFreePort(func(port int) error {
		r.port = port
		return r.Restart(ctx)
	})
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(r.dir))
	}
	r.admin = redis.NewClient(&redis.Options{Addr: r.Addr(), Password: password, TLSConfig: r.cert.clientConfig()})
	return r, nil
}

// Addr returns the server's host and port.
func (r *Redis) Addr() string { return addr(r.port) }

// URL returns the server's address as a URL, without credentials.
func (r *Redis) URL() string {
	if r.cert != nil {
		return "rediss://" + r.Addr()
	}
	return "redis://" + r.Addr()
}

// Client returns a client with every right, which Close closes.
func (r *Redis) Client() *redis.Client { return r.admin }

// runs reports whether the server's process is there, though it may be frozen.
func (r *Redis) runs() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case <-r.server.Exited():
		return false
	default:
		return true
	}
}

// awaitReplica waits until writes really stream to the replica, which is when WAIT counts it.
func awaitReplica(ctx context.Context, master, replica *Redis) error {
	err := poll(ctx, func() (bool, error) {
		info := replica.admin.Info(ctx, "replication").Val()
		return strings.Contains(info, "master_link_status:up") && master.admin.Wait(ctx, 1, 100*time.Millisecond).Val() == 1, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for the replica: %w", err)
	}
	return nil
}

// Kill ends the server as a crash would.
func (r *Redis) Kill() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.server.Kill()
}

// Restart kills the server if it runs, and starts it on the same port and directory.
func (r *Redis) Restart(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.server != nil {
		r.server.Kill()
	}
	s, err := serve(ctx, exec.Command(r.program, r.args(strconv.Itoa(r.port))...), r.dir, r.ready)
	if err != nil {
		return err
	}
	r.server = s
	return nil
}

// Freeze stops the server's process, leaving its sockets open.
func (r *Redis) Freeze() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return freeze(r.server.cmd.Process)
}

// Thaw lets a frozen server go on.
func (r *Redis) Thaw() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return thaw(r.server.cmd.Process)
}

// Close kills the server and removes its data.
func (r *Redis) Close() error {
	_ = r.admin.Close() // fails only if a user of Client has closed it already
	r.Kill()
	return os.RemoveAll(r.dir)
}

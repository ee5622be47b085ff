package scratch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

const (
	zooKeeperJar = "/usr/share/java/zookeeper.jar" // Debian's, whose manifest names the jars it needs

	// The tick lets sessions last from 1 to 10 s.
	zooKeeperConfig = `tickTime=500
dataDir=%s
clientPortAddress=%s
clientPort=%d
maxClientCnxns=0
forceSync=no
admin.enableServer=false
4lw.commands.whitelist=conf
`
)

// ZooKeeper is a single ZooKeeper server. Its methods must not be called concurrently.
type ZooKeeper struct {
	java   string
	dir    string
	port   int
	server *server
}

// StartZooKeeper starts the server of Debian's zookeeper package.
func StartZooKeeper(ctx context.Context) (*ZooKeeper, error) {
	if _, err := os.Stat(zooKeeperJar); err != nil {
		return nil, fmt.Errorf("ZooKeeper (%s) is %w", zooKeeperJar, ErrNotInstalled)
	}
	java, err := find("java")
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "levee-zookeeper-")
	if err != nil {
		return nil, err
	}
	z := &ZooKeeper{java: java, dir: dir}
	err = onFreePort(func(port int) error {
		z.port = port
		return z.Restart(ctx)
	})
	if err != nil {
		return nil, errors.Join(err, z.Close())
	}
	return z, nil
}

// Addr returns the server's host and port.
func (z *ZooKeeper) Addr() string { return addr(z.port) }

// Restart kills the server if it runs, and starts it on the same port and data.
func (z *ZooKeeper) Restart(ctx context.Context) error {
	z.Kill()
	file := filepath.Join(z.dir, "zoo.cfg")
	err := os.WriteFile(file, fmt.Appendf(nil, zooKeeperConfig, z.dir, loopback, z.port), 0o600)
	if err != nil {
		return err
	}
	cmd := exec.Command(z.java, "-Xmx128m", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Dzookeeper.preAllocSize=1024", "-cp", zooKeeperJar, "org.apache.zookeeper.server.ZooKeeperServerMain", file)
	z.server, err = serve(ctx, cmd, z.dir, z.ready)
	return err
}

// ready asks for the server's data directory, since Debian's build logs nothing.
func (z *ZooKeeper) ready(*server) bool {
	conn, err := net.DialTimeout("tcp", z.Addr(), time.Second)
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, "conf")
	config, _ := io.ReadAll(conn) // any failure shows as an empty answer
	return strings.Contains(string(config), filepath.Base(z.dir))
}

// Kill ends the server as a crash would.
func (z *ZooKeeper) Kill() {
	if z.server != nil {
		z.server.Kill()
	}
}

// Close kills the server and removes its data.
func (z *ZooKeeper) Close() error {
	z.Kill()
	return os.RemoveAll(z.dir)
}

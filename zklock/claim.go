package zklock

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/url"
	"path"
	"strings"

	"github.com/go-zookeeper/zk"
)

var anyone = zk.WorldACL(zk.PermAll)

// A claim is one place in the line for a lock. The line is a directory of
// ephemeral nodes named <id>-<sequence number>. The lowest number holds the
// lock, and each of the others watches only the one before it.
type claim struct {
	conn *zk.Conn
	dir  string
	id   string // finds the node again if the reply with its name was lost
}

func newClaim(conn *zk.Conn, root, name string) claim {
	// The prefix keeps "", "." and ".." from meaning something to ZooKeeper.
	return claim{conn: conn, dir: path.Join(root, "lock-"+url.PathEscape(name)), id: rand.Text()}
}

func (c claim) acquire(ctx context.Context) error {
	mine, err := c.join(ctx)
	if err != nil {
		return err
	}
	for {
		line, _, err := c.conn.Children(c.dir)
		if err != nil {
			return err
		}
		ahead, err := justAhead(line, mine)
		if ahead == "" {
			return err
		}
		if err := c.awaitChange(ctx, ahead); err != nil {
			return err
		}
	}
}

// join returns the name of the claim's node.
func (c claim) join(ctx context.Context) (string, error) {
	for ctx.Err() == nil {
		node, err := c.conn.Create(path.Join(c.dir, c.id+"-"), nil, zk.FlagEphemeralSequential, anyone)
		if !errors.Is(err, zk.ErrNoNode) {
			return path.Base(node), err
		}
		// The last one to leave a line deletes it, and may do so again before the next try.
		if err := c.makeDir(); err != nil {
			return "", err
		}
	}
	return "", ctx.Err()
}

// makeDir makes a container, which the server deletes if its last member crashes.
func (c claim) makeDir() error {
	_, err := c.conn.CreateContainer(c.dir, nil, zk.FlagContainer, anyone)
	if errors.Is(err, zk.ErrNoNode) {
		return c.makePath(path.Dir(c.dir))
	}
	return except(err, zk.ErrNodeExists)
}

func (c claim) makePath(node string) error {
	_, err := c.conn.Create(node, nil, zk.FlagPersistent, anyone)
	if !errors.Is(err, zk.ErrNoNode) {
		return except(err, zk.ErrNodeExists)
	}
	if err := c.makePath(path.Dir(node)); err != nil {
		return err
	}
	return c.makePath(node)
}

// justAhead returns the node before mine, or "" if mine is first.
func justAhead(line []string, mine string) (ahead string, err error) {
	err = zk.ErrSessionExpired // unless mine is still there
	for _, node := range line {
		if node == mine {
			err = nil
		} else if sequence(node) < sequence(mine) && sequence(node) > sequence(ahead) {
			ahead = node
		}
	}
	if err != nil {
		return "", err
	}
	return ahead, nil
}

// sequence has a fixed width, so it compares as text.
func sequence(node string) string {
	_, number, _ := strings.Cut(node, "-")
	return number
}

func (c claim) awaitChange(ctx context.Context, node string) error {
	// ExistsW would leave a watch behind for good if the node has gone already.
	_, _, changed, err := c.conn.GetW(path.Join(c.dir, node))
	if err != nil {
		return except(err, zk.ErrNoNode)
	}
	select {
	case event := <-changed:
		return event.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// remove deletes the claim's node, if it was ever made, and the line if that is then empty.
func (c claim) remove() error {
	// After a reconnection, this server may lag behind the one that made the node.
	if _, err := c.conn.Sync(c.dir); err != nil {
		return err
	}
	line, _, err := c.conn.Children(c.dir)
	if err != nil {
		return err
	}
	for _, node := range line {
		if strings.HasPrefix(node, c.id) {
			if err := c.conn.Delete(path.Join(c.dir, node), -1); err != nil {
				return err
			}
		}
	}
	return c.conn.Delete(c.dir, -1)
}

func except(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// disconnected reports whether a call failed for want of a connection, rather than by the server's verdict.
func disconnected(err error) bool {
	for _, lost := range []error{zk.ErrConnectionClosed, zk.ErrNoServer, zk.ErrClosing, zk.ErrSessionExpired, zk.ErrSessionMoved} {
		if errors.Is(err, lost) {
			return true
		}
	}
	_, isNetwork := errors.AsType[net.Error](err)
	return isNetwork
}

package probe

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Usage is what a server has done. Commands include those that scripts call.
type Usage struct {
	Commands, Hits, BytesIn, BytesOut, CPUSeconds float64
}

// Less returns u minus times the other.
func (u Usage) Less(other Usage, times float64) Usage {
	return Usage{
		Commands:   u.Commands - times*other.Commands,
		Hits:       u.Hits - times*other.Hits,
		BytesIn:    u.BytesIn - times*other.BytesIn,
		BytesOut:   u.BytesOut - times*other.BytesOut,
		CPUSeconds: u.CPUSeconds - times*other.CPUSeconds,
	}
}

func (u Usage) plus(other Usage) Usage { return u.Less(other, -1) }

// Use returns what the servers did, all together, while fn ran.
func Use(ctx context.Context, fn func() error, servers ...*redis.Client) (Usage, error) {
	var before, after Usage
	for _, server := range servers {
		u, size, err := info(ctx, server)
		if err != nil {
			return Usage{}, err
		}
		// This INFO and its reply would outweigh a small idle fleet.
		before = before.plus(u).plus(Usage{Commands: 1, BytesIn: float64(len(infoRequest)), BytesOut: float64(size)})
	}
	if err := fn(); err != nil {
		return Usage{}, err
	}
	for _, server := range servers {
		u, _, err := info(ctx, server)
		if err != nil {
			return Usage{}, err
		}
		after = after.plus(u)
	}
	return after.Less(before, 1), nil
}

const infoRequest = "*1\r\n$4\r\ninfo\r\n"

func info(ctx context.Context, admin *redis.Client) (u Usage, replySize int, err error) {
	text, err := admin.Info(ctx).Result()
	if err != nil {
		return u, 0, err
	}
	number := func(name string) float64 {
		n, bad := strconv.ParseFloat(Field(text, name), 64)
		if bad != nil {
			err = fmt.Errorf("INFO has no number %s", name)
		}
		return n
	}
	u = Usage{
		Commands:   number("total_commands_processed"),
		Hits:       number("keyspace_hits"),
		BytesIn:    number("total_net_input_bytes"),
		BytesOut:   number("total_net_output_bytes"),
		CPUSeconds: number("used_cpu_sys") + number("used_cpu_user"),
	}
	return u, len(text) + len("=0000\r\ntxt:\r\n"), err
}

// Field returns one value from the reply to INFO.
func Field(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// Commands are counted apart by who issued them.
type Commands struct{ Sent, InScripts int }

// Monitor counts the commands that the server runs while fn does. It slows the
// server, so nothing is timed under it.
func Monitor(ctx context.Context, admin *redis.Client, fn func() error) (Commands, error) {
	c, err := new(net.Dialer).DialContext(ctx, "tcp", admin.Options().Addr)
	if err != nil {
		return Commands{}, err
	}
	defer c.Close()
	if err := c.SetDeadline(time.Now().Add(2 * time.Minute)); err != nil {
		return Commands{}, err
	}
	if _, err := c.Write([]byte("MONITOR\r\n")); err != nil {
		return Commands{}, err
	}
	lines := bufio.NewScanner(c)
	lines.Buffer(nil, 16<<20)
	if !lines.Scan() || lines.Text() != "+OK" {
		return Commands{}, errors.Join(fmt.Errorf("MONITOR answered %q", lines.Text()), lines.Err())
	}
	const end = "end-of-monitor"
	if err := errors.Join(fn(), admin.Echo(ctx, end).Err()); err != nil {
		return Commands{}, err
	}
	var count Commands
	for lines.Scan() {
		switch source, command, _ := strings.Cut(lines.Text(), "] "); {
		case strings.Contains(command, end):
			return count, nil
		case strings.HasSuffix(source, " lua"):
			count.InScripts++
		default:
			count.Sent++
		}
	}
	return count, errors.Join(errors.New("MONITOR ended early"), lines.Err())
}

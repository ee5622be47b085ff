package needs

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/levee/levee/internal/pipe"
)

// explainHangUp finds out whether err, the loss of a connection, is a proxy's answer to a
// command that it does not know. A proxy whose Redis is down hangs up too. So this takes a
// server that answers PING, then hangs up on the command, and then answers PING again.
//
// It does without go-redis, which begins each connection with HELLO.
func (s Subject) explainHangUp(ctx context.Context, shard *pipe.Shard, err error, command ...string) *Problem {
	if !isHangUp(err) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, hangUpRoundTrips*s.Pipe.Timeout())
	defer cancel()
	proven := make(chan bool, 1)
	go func() { // a user's dialer may ignore ctx
		alive, err := pingThen(ctx, shard, command)
		if alive = alive && isHangUp(err); alive {
			alive, _ = pingThen(ctx, shard, nil)
		}
		proven <- alive
	}()
	select {
	case ok := <-proven:
		if ok {
			return &Problem{
				Cause:  "this server hangs up on " + command[0] + ", as twemproxy and other proxies without pub/sub do",
				Remedy: "connect to Redis itself, or through a proxy that passes on HELLO, scripts and pub/sub",
				err:    err,
			}
		}
	case <-ctx.Done():
	}
	return nil
}

// hangUpRoundTrips are two dials and three commands.
const hangUpRoundTrips = 5

func isHangUp(err error) bool {
	op, failed := errors.AsType[*net.OpError](err)
	return errors.Is(err, io.EOF) || failed && op.Op != "dial" && !op.Timeout()
}

// pingThen reports whether a new connection answers PING, and how the command then fails, if there is one.
func pingThen(ctx context.Context, shard *pipe.Shard, command []string) (alive bool, err error) {
	conn, err := shard.Dial(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	replies := bufio.NewReader(conn)
	ask := func(words ...string) (string, error) {
		request := fmt.Appendf(nil, "*%d\r\n", len(words))
		for _, word := range words {
			request = fmt.Appendf(request, "$%d\r\n%s\r\n", len(word), word)
		}
		if _, err := conn.Write(request); err != nil {
			return "", err
		}
		line, err := replies.ReadSlice('\n')
		return string(line), err
	}
	// A server with too many clients also answers, with another error, and then hangs up.
	reply, err := ask("PING")
	if alive = strings.HasPrefix(reply, "+PONG") || strings.HasPrefix(reply, "-NOAUTH"); alive && command != nil {
		_, err = ask(command...)
	}
	return alive, err
}

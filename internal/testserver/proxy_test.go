package testserver_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee/internal/scratch"
	"github.com/levee/levee/internal/testserver"
)

const (
	patience = 30 * time.Second
	moment   = 50 * time.Millisecond
)

// A rawConn talks to Redis with no client library to retry or reconnect for it.
type rawConn struct {
	t     *testing.T
	conn  net.Conn
	lines *bufio.Reader
}

func dial(t *testing.T, addr string) *rawConn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &rawConn{t, conn, bufio.NewReader(conn)}
}

func (c *rawConn) send(words ...string) {
	c.t.Helper()
	command := fmt.Sprintf("*%d\r\n", len(words))
	for _, word := range words {
		command += fmt.Sprintf("$%d\r\n%s\r\n", len(word), word)
	}
	_, err := c.conn.Write([]byte(command))
	must(c.t, err)
}

func (c *rawConn) read(timeout time.Duration) (string, error) {
	if err := c.conn.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return "", err // a net.Pipe says here that its other end is closed
	}
	line, err := c.lines.ReadString('\n')
	return strings.TrimSpace(line), err
}

// expect reads up to the wanted line.
func (c *rawConn) expect(want string) {
	c.t.Helper()
	for line := ""; line != want; {
		var err error
		if line, err = c.read(patience); err != nil {
			c.t.Fatalf("waiting for %q: %v", want, err)
		}
	}
}

func (c *rawConn) expectSilence(d time.Duration) {
	c.t.Helper()
	if line, err := c.read(d); !errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("got %q, %v; want an open, silent connection", line, err)
	}
}

func (c *rawConn) expectClosed() {
	c.t.Helper()
	if line, err := c.read(patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("got %q, %v; want a closed connection", line, err)
	}
}

func (c *rawConn) ping() *rawConn {
	c.t.Helper()
	c.send("PING")
	c.expect("+PONG")
	return c
}

func (c *rawConn) subscribe() *rawConn {
	c.t.Helper()
	c.send("SubScribe", "news")
	c.expect(":1")
	return c
}

func proxied(t *testing.T) (*testserver.RedisServer, *testserver.TCPProxy) {
	t.Helper()
	t.Parallel()
	server := testserver.Redis(t)
	return server, testserver.Proxy(t, server.Addr())
}

func TestCutClosesOldAndNewConnections(t *testing.T) {
	_, proxy := proxied(t)
	old := dial(t, proxy.Addr()).ping()
	proxy.Cut()
	old.expectClosed()
	dial(t, proxy.Addr()).expectClosed()
	proxy.Heal()
	dial(t, proxy.Addr()).ping()
}

func TestFreezeHoldsRequestsUntilHeal(t *testing.T) {
	server, proxy := proxied(t)
	conn := dial(t, proxy.Addr()).ping()
	proxy.Freeze()
	conn.send("INCR", "n")
	conn.expectSilence(moment)
	if server.Client().Exists(t.Context(), "n").Val() != 0 {
		t.Error("a request passed the frozen proxy")
	}
	proxy.Heal()
	conn.expect(":1")
}

func TestDroppedRepliesStillTakeEffect(t *testing.T) {
	server, proxy := proxied(t)
	idle, conn := dial(t, proxy.Addr()).ping(), dial(t, proxy.Addr()).ping()
	proxy.DropReplies()
	conn.send("RPUSH", "list", "x")
	must(t, server.Client().BLPop(t.Context(), patience, "list").Err())
	conn.expectSilence(10 * moment)
	proxy.Heal()
	conn.expectClosed()
	idle.ping()
}

func TestDelayedRepliesKeepTheirOrder(t *testing.T) {
	_, proxy := proxied(t)
	conn := dial(t, proxy.Addr())
	proxy.Delay(4 * moment)
	sent := time.Now()
	conn.send("ECHO", "first")
	conn.send("ECHO", "second")
	conn.expect("first")
	conn.expect("second")
	if took := time.Since(sent); took < 4*moment {
		t.Errorf("the replies came after %v", took)
	}
}

func TestDelaySubscriptionsSparesOtherConnections(t *testing.T) {
	_, proxy := proxied(t)
	subscriber, publisher := dial(t, proxy.Addr()).subscribe(), dial(t, proxy.Addr())
	proxy.DelaySubscriptions(time.Hour)
	publisher.send("PUBLISH", "news", "hello")
	publisher.expect(":1")
	subscriber.expectSilence(moment)
}

func TestSwallowedSubscriptionStaysSilentWhileALaterOneWorks(t *testing.T) {
	_, proxy := proxied(t)
	old, publisher := dial(t, proxy.Addr()).subscribe(), dial(t, proxy.Addr()).ping()
	proxy.SwallowSubscriptions()
	later := dial(t, proxy.Addr()).subscribe()
	publisher.send("PUBLISH", "news", "hello")
	publisher.expect(":2")
	later.expect("hello")
	old.expectSilence(moment)
}

func TestMessagesAreDroppedOrHeldOnALiveSubscription(t *testing.T) {
	server, proxy := proxied(t)
	for round, protocol := range []string{"2", "3"} {
		subscriber := dial(t, proxy.Addr())
		subscriber.send("HELLO", protocol)
		subscriber.send("SUBSCRIBE", "p:events:0", "p:echo")
		subscriber.expect("p:echo")
		publish := func(channel, text string) { must(t, server.Client().Publish(t.Context(), channel, text).Err()) }
		next := func(want string) {
			t.Helper()
			for line := ""; line != want; {
				var err error
				line, err = subscriber.read(patience)
				must(t, err)
				if strings.HasPrefix(line, "text") && line != want {
					t.Fatalf("RESP%s: got %.20q, want %q", protocol, line, want)
				}
			}
		}

		proxy.DropMessages()
		publish("p:events:0", strings.Repeat("text\r\n", 50_000)) // it spans several reads
		publish("p:echo", "text :events:")
		next("text :events:")
		proxy.Heal()

		proxy.HoldMessages()
		publish("p:events:0", "text 1")
		publish("p:events:0", "text 2")
		publish("p:echo", "text of an echo")
		next("text of an echo")
		proxy.Heal()
		next("text 1")
		publish("p:events:0", "text 3")
		next("text 2")
		next("text 3")

		if dropped, held := proxy.DroppedMessages(), proxy.HeldMessages(); dropped != round+1 || held != 2*(round+1) {
			t.Errorf("RESP%s: %d dropped and %d held so far", protocol, dropped, held)
		}
		subscriber.send("UNSUBSCRIBE")
		subscriber.expect(":0")
	}
}

func TestMemoryProxyWorksInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proxy := scratch.NewMemoryProxy(func(context.Context) (net.Conn, error) {
			near, far := net.Pipe()
			go func() { _, _ = io.Copy(far, far) }() // it echoes until the proxy hangs up
			return near, nil
		})
		defer proxy.Close()
		connect := func() *rawConn {
			conn, err := proxy.Dial(t.Context())
			must(t, err)
			return &rawConn{t, conn, bufio.NewReader(conn)}
		}

		c := connect()
		proxy.Delay(patience / 2)
		c.send("late")
		c.expectSilence(patience/2 - time.Nanosecond)
		c.expect("late")

		proxy.Cut()
		c.expectClosed()
		connect().expectClosed()

		proxy.Heal()
		c = connect()
		c.send("again")
		c.expect("again")
	})
}

package gateway

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

type pipeEnd struct{ net.Conn }

func (pipeEnd) CloseWrite() error   { return nil }
func (pipeEnd) SetLinger(int) error { return nil }

func TestClientIsDroppedOnlyWhenItTakesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := net.Pipe()
		conn := &stallConn{halfCloser: pipeEnd{server}}
		var lastRead time.Time
		go func() {
			for range 11 {
				time.Sleep(stallTimeout - time.Second)
				_, _ = client.Read(make([]byte, 1))
			}
			lastRead = time.Now()
		}()
		_, err := conn.Write([]byte{0})
		must(t, err)
		time.Sleep(10 * time.Second) // the connection is idle for longer than its deadline
		must(t, conn.SetWriteDeadline(time.Time{}))

		n, err := conn.Write(make([]byte, 100))
		synctest.Wait()
		if waited := time.Since(lastRead); n != 10 || !errors.Is(err, os.ErrDeadlineExceeded) || waited < stallTimeout || waited > 30*time.Second {
			t.Errorf("it wrote %d bytes, and gave up %v after the last with %v", n, waited, err)
		}
		if _, err := client.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the client reads %v", err)
		}
	})
}

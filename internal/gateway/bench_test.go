package gateway

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/levee/levee/internal/testserver"
)

// BenchmarkCachedReadAgainstBareHandler reports the gateway's rate of cached reads
// as a percentage of that of a handler which only writes the same body. Each
// iteration is a short burst at each, so that a busy machine slows both alike.
func BenchmarkCachedReadAgainstBareHandler(b *testing.B) {
	for name, token := range map[string]string{"open": "", "token": "0123456789abcdef0123456789abcdef"} {
		b.Run(name, func(b *testing.B) {
			_, vars := users(b)
			vars["REDIS"] = testserver.Redis(b).URL()
			s := start(b, usersConfig+"    key_pattern: u[0-9]+\nredis:\n  url: ${REDIS}", vars)
			must(b, s.caches["user"].WaitSynced(b.Context()))
			body := s.do("GET /v1/user/u1").Body.Bytes()
			gateway := connect(b, s.handler(tokens{full: token}), token, body)
			bare := connect(b, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header()["Content-Type"] = jsonType
				_, _ = w.Write(body)
			}), token, body)

			var ratios []float64
			var gatewayTime, bareTime time.Duration
			for b.Loop() {
				bare1, gateway1, gateway2, bare2 := bare(), gateway(), gateway(), bare()
				ratios = append(ratios, float64(bare1+bare2)/float64(gateway1+gateway2))
				gatewayTime, bareTime = gatewayTime+gateway1+gateway2, bareTime+bare1+bare2
			}
			slices.Sort(ratios)
			reads := float64(2 * len(ratios) * burstConnections * burstReads)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*ratios[len(ratios)/2], "median-%-of-bare")
			b.ReportMetric(reads/gatewayTime.Seconds(), "reads/s")
			b.ReportMetric(reads/bareTime.Seconds(), "bare-reads/s")
		})
	}
}

const burstConnections, burstReads = 32, 100

// connect serves h on loopback, and returns a function that times one burst. Its
// client is next to free, as the cost of net/http's would hide the difference.
func connect(b *testing.B, h http.Handler, token string, body []byte) (burst func() time.Duration) {
	server := httptest.NewServer(h)
	b.Cleanup(server.Close)
	request := []byte("GET /v1/user/u1 HTTP/1.1\r\nHost: 127.0.0.1:8080\r\n")
	if token != "" {
		request = append(request, "Authorization: Bearer "+token+"\r\n"...)
	}
	request = append(request, "\r\n"...)

	var clients []func()
	for range burstConnections {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		must(b, err)
		b.Cleanup(func() { conn.Close() })
		in, got := bufio.NewReader(conn), make([]byte, len(body))
		clients = append(clients, func() {
			for range burstReads {
				_, err := conn.Write(request)
				for line := request; err == nil && len(line) > len("\r\n"); {
					line, err = in.ReadSlice('\n')
				}
				if err == nil {
					_, err = io.ReadFull(in, got)
				}
				if err != nil || !bytes.Equal(got, body) {
					b.Errorf("got %q, %v", got, err)
					return
				}
			}
		})
	}
	return func() time.Duration {
		began := time.Now()
		var running sync.WaitGroup
		for _, client := range clients {
			running.Go(client)
		}
		running.Wait()
		return time.Since(began)
	}
}

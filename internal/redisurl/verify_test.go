package redisurl

import (
	"crypto/tls"
	"net"
	"strings"
	"testing"

	"github.com/levee/levee/internal/testserver"
)

func TestNodeMustHaveItsOwnHostOrOneOfTheURLs(t *testing.T) {
	seeds := []string{"a.test:1", "10.0.0.1:1", "b.test:1"} // never dialled
	for _, c := range []struct {
		certifiedFor, dialled string
		untrusted             bool
		refusal               string
	}{
		{certifiedFor: "127.0.0.1", dialled: "127.0.0.1"},
		{certifiedFor: "a.test", dialled: "127.0.0.1"},
		{certifiedFor: "b.test", dialled: "127.0.0.1"},
		{certifiedFor: "localhost", dialled: "localhost"},
		{certifiedFor: "c.test", dialled: "127.0.0.1", refusal: "none of a.test, b.test, 127.0.0.1"},
		{certifiedFor: "10.0.0.1", dialled: "127.0.0.1", refusal: "none of"},
		{certifiedFor: "a.test", dialled: "localhost", refusal: "not localhost"},
		{certifiedFor: "a.test", dialled: "127.0.0.1", untrusted: true, refusal: "unknown authority"},
	} {
		cert := testserver.Certificate(t, c.certifiedFor)
		pair, err := tls.LoadX509KeyPair(cert.CertFile, cert.KeyFile)
		if err != nil {
			t.Fatal(err)
		}
		if c.untrusted {
			cert = testserver.Certificate(t, c.certifiedFor)
		}
		config := &tls.Config{}
		if err := (tlsParameters{caFile: cert.CAFile}).apply(config); err != nil {
			t.Fatal(err)
		}
		conn, err := nodeDialer(config, seeds, 0)(t.Context(), "tcp4", net.JoinHostPort(c.dialled, shakeHands(t, pair)))
		if err == nil {
			_ = conn.Close()
		}
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

// shakeHands answers one handshake, on the port that it returns.
func shakeHands(t *testing.T, pair tls.Certificate) (port string) {
	l, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		if conn, err := l.Accept(); err == nil {
			_ = conn.(*tls.Conn).Handshake() // the client's error is the one that is checked
			_ = conn.Close()
		}
	}()
	_, port, _ = net.SplitHostPort(l.Addr().String())
	return port
}

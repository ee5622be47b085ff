package gateway

import (
	"crypto/tls"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// tlsFiles are the PEM files of the gateway's certificate.
type tlsFiles struct {
	cert, key   string
	rereadEvery time.Duration // how soon a renewed certificate is in use
}

// serverTLS returns nil if the config has no certificate, or one that it has reported.
func (c *config) serverTLS(log *slog.Logger) *tls.Config {
	if c.tls == nil {
		return nil
	}
	var current atomic.Pointer[tls.Certificate]
	read := func() error {
		certificate, err := tls.LoadX509KeyPair(c.inDir(c.tls.cert), c.inDir(c.tls.key))
		if err == nil {
			current.Store(&certificate)
		}
		return c.src.hide(err)
	}
	if err := read(); err != nil {
		c.src.report("tls", "the certificate cannot be used: %v", err)
		return nil
	}
	reread := rate.Sometimes{Interval: c.tls.rereadEvery}
	// It offers no HTTP/2, where a client can stall an answer while its connection looks well.
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		reread.Do(func() {
			if err := read(); err != nil { // as between the renewal of one file and of the other
				log.Warn("levee: the certificate cannot be read again, so the last one stays in use", "error", err)
			}
		})
		return current.Load(), nil
	}}
}

func (c *config) inDir(file string) string {
	if filepath.IsAbs(file) {
		return file
	}
	return filepath.Join(c.dir, file)
}

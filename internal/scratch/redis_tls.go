package scratch

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// StartRedisTLS starts a server that speaks only TLS, and returns it with a
// client configuration that trusts its self-signed certificate.
func StartRedisTLS(ctx context.Context) (*Redis, *tls.Config, error) {
	r, err := newRedis()
	if err != nil {
		return nil, nil, err
	}
	pemFile := filepath.Join(r.dir, "server.pem")
	cert, err := writeSelfSigned(pemFile)
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(r.dir))
	}
	r.tls = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: loopback}
	r.tls.RootCAs.AddCert(cert)
	r.args = func(port string) []string {
		return append(baseArgs("0"), "--tls-port", port, "--tls-auth-clients", "no",
			"--tls-cert-file", pemFile, "--tls-key-file", pemFile)
	}
	if _, err := r.start(ctx, ""); err != nil {
		return nil, nil, err
	}
	return r, r.tls.Clone(), nil
}

// writeSelfSigned writes a certificate for the loopback address and its key to one file.
func writeSelfSigned(path string) (*x509.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "levee scratch server"},
		IPAddresses: []net.IP{net.ParseIP(loopback)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	text := append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})...)
	if err := os.WriteFile(path, text, 0o600); err != nil {
		return nil, err
	}
	return x509.ParseCertificate(certDER)
}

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
// client configuration that trusts its certificate.
func StartRedisTLS(ctx context.Context) (*Redis, *tls.Config, error) {
	r, err := newRedis()
	if err != nil {
		return nil, nil, err
	}
	if r.cert, err = NewCertificate(r.dir, loopback); err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(r.dir))
	}
	r.args = r.baseArgs
	if _, err := r.start(ctx, ""); err != nil {
		return nil, nil, err
	}
	return r, r.cert.client.Clone(), nil
}

// A Certificate is the PEM files of a certificate, its key, and an authority that has
// signed nothing else. It serves for both ends of a connection.
type Certificate struct {
	CAFile, CertFile, KeyFile string

	client *tls.Config // trusts the certificate, and shows it
}

// NewCertificate writes a certificate for the hosts, which are names or IP addresses, into dir.
func NewCertificate(dir string, hosts ...string) (*Certificate, error) {
	authority, err := sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "levee scratch authority"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "levee scratch server"}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	leaf, err := sign(template, authority)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(leaf.PrivateKey)
	if err != nil {
		return nil, err
	}
	c := &Certificate{
		CAFile: filepath.Join(dir, "ca.pem"), CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem"),
		client: &tls.Config{RootCAs: x509.NewCertPool(), ServerName: hosts[0], Certificates: []tls.Certificate{*leaf}},
	}
	c.client.RootCAs.AddCert(authority.Leaf)
	return c, errors.Join(
		writePEM(c.CAFile, "CERTIFICATE", authority.Leaf.Raw),
		writePEM(c.CertFile, "CERTIFICATE", leaf.Leaf.Raw),
		writePEM(c.KeyFile, "PRIVATE KEY", key))
}

// sign makes a certificate with a new key. With no issuer it signs itself.
func sign(template *x509.Certificate, issuer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

func writePEM(path, kind string, der []byte) error {
	return os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
}

// listenArgs makes a server listen on port: with the certificate, or in the clear if c is nil.
func (c *Certificate) listenArgs(port string) []string {
	if c == nil {
		return []string{"--bind", loopback, "--port", port}
	}
	return []string{
		"--bind", loopback, "--port", "0", "--tls-port", port, "--tls-auth-clients", "no", "--tls-replication", "yes",
		"--tls-ca-cert-file", c.CAFile, "--tls-cert-file", c.CertFile, "--tls-key-file", c.KeyFile,
	}
}

func (c *Certificate) clientConfig() *tls.Config {
	if c == nil {
		return nil
	}
	return c.client
}

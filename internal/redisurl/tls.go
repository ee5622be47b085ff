package redisurl

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
)

// The parameters that levee adds to go-redis's for TLS.
const (
	caFile     = "tls_ca_file"
	certFile   = "tls_cert_file"
	keyFile    = "tls_key_file"
	serverName = "tls_server_name"
)

// tlsParameters holds those that a URL has, by name.
type tlsParameters map[string]string

// takeTLSParameters removes them from the URL, as go-redis would refuse them.
func takeTLSParameters(u *url.URL) (tlsParameters, error) {
	// go-redis passes over a parameter that it cannot parse. For one of these, that would weaken TLS.
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil && strings.Contains(u.RawQuery, "tls_") {
		return nil, fmt.Errorf("%w; join parameters with &, and write %% as %%25 and ; as %%3B", err)
	}
	taken := make(tlsParameters)
	for _, name := range []string{caFile, certFile, keyFile, serverName} {
		switch values := query[name]; {
		case values == nil:
			continue
		case u.Scheme != "rediss":
			return nil, fmt.Errorf("%s needs TLS: begin the URL with rediss", name)
		case len(values) > 1:
			return nil, fmt.Errorf("%s is given more than once", name)
		case values[0] == "":
			return nil, fmt.Errorf("%s is empty", name)
		case strings.Contains(values[0], "-----BEGIN"): // a later error would quote the key
			return nil, fmt.Errorf("%s takes a name, not PEM text", name)
		}
		taken[name] = query.Get(name)
		query.Del(name)
	}
	u.RawQuery = query.Encode()
	return taken, nil
}

// apply adds the parameters to the configuration that go-redis made of the URL.
func (p tlsParameters) apply(config *tls.Config) (err error) {
	if len(p) == 0 {
		return nil
	}
	config.ServerName = cmp.Or(p[serverName], config.ServerName)
	if p[caFile] != "" {
		if config.InsecureSkipVerify {
			return errors.New(caFile + " has no effect with skip_verify; drop one of them")
		}
		if config.RootCAs, err = readAuthorities(p[caFile]); err != nil {
			return fmt.Errorf("%s: %w", caFile, err)
		}
	}
	switch {
	case p[certFile] != "":
		config.GetClientCertificate, err = p.clientCertificate()
	case p[keyFile] != "":
		err = errors.New(keyFile + " needs " + certFile)
	}
	return err
}

func readAuthorities(path string) (*x509.CertPool, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return pool, nil
}

// clientCertificate reads the files now, to report a mistake, and again for each
// connection, since a process may outlive its certificate. While a renewal has replaced
// only one of the files, the last pair that matched is used.
func (p tlsParameters) clientCertificate() (func(*tls.CertificateRequestInfo) (*tls.Certificate, error), error) {
	var last atomic.Pointer[tls.Certificate]
	read := func() error {
		pair, err := tls.LoadX509KeyPair(p[certFile], cmp.Or(p[keyFile], p[certFile]))
		if err == nil {
			last.Store(&pair)
		}
		return err
	}
	if err := read(); err != nil {
		if p[keyFile] == "" {
			return nil, fmt.Errorf("%s, with no %s: %w", certFile, keyFile, err)
		}
		return nil, fmt.Errorf("%s and %s: %w", certFile, keyFile, err)
	}
	return func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		_ = read()
		return last.Load(), nil
	}, nil
}

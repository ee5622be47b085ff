package redisurl

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// defaultDialTimeout is go-redis's, which it does not apply to a dialer that it is given.
const defaultDialTimeout = 5 * time.Second

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// nodeDialer returns the dialer for the servers of a Cluster or a Sentinel group, or nil
// if go-redis's own will do. seeds are the URL's addresses.
//
// Servers tell of each other by IP address, while a certificate often has only the name
// that users are given. So a server that is reached by its IP address may show a
// certificate for that address or for one of the URL's host names. One that is reached
// by a name must have that name.
func nodeDialer(config *tls.Config, seeds []string, timeout time.Duration) dialer {
	if config == nil || config.InsecureSkipVerify || config.ServerName != "" {
		return nil
	}
	var names []string
	for _, seed := range seeds {
		if host, isIP := hostOf(seed); !isIP && !slices.Contains(names, host) {
			names = append(names, host)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		o := &redis.Options{DialTimeout: cmp.Or(timeout, defaultDialTimeout), TLSConfig: config}
		if host, isIP := hostOf(addr); isIP {
			o.TLSConfig = acceptingAnyOf(config, append(slices.Clip(names), host))
		}
		return redis.NewDialer(o)(ctx, network, addr)
	}
}

func hostOf(addr string) (host string, isIP bool) {
	host, _, _ = net.SplitHostPort(addr) // a bad address has no host, and fails when it is dialled
	_, err := netip.ParseAddr(host)
	return host, err == nil
}

// acceptingAnyOf returns a configuration that verifies as crypto/tls does, except that
// the certificate may be for any of the hosts. The first is sent as the server's name.
func acceptingAnyOf(base *tls.Config, hosts []string) *tls.Config {
	config := base.Clone()
	config.ServerName = hosts[0]
	config.InsecureSkipVerify = true // the built-in check takes only one name, so VerifyConnection replaces it
	config.VerifyConnection = func(state tls.ConnectionState) error {
		chain := state.PeerCertificates // never empty for a client
		options := x509.VerifyOptions{Roots: base.RootCAs, Intermediates: x509.NewCertPool()}
		for _, cert := range chain[1:] {
			options.Intermediates.AddCert(cert)
		}
		_, err := chain[0].Verify(options)
		if err == nil && !slices.ContainsFunc(hosts, func(host string) bool { return chain[0].VerifyHostname(host) == nil }) {
			err = fmt.Errorf("it is for none of %s: %w", strings.Join(hosts, ", "), chain[0].VerifyHostname(hosts[0]))
		}
		if err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
		}
		return nil
	}
	return config
}

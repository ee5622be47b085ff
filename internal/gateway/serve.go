package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

// TokenVariable is the environment variable that gives the token if no file does.
const TokenVariable = "LEVEE_TOKEN"

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	// drainTimeout covers a read that waits and loads for as long as the defaults
	// allow, and ends before the 30 s after which supervisors tend to kill.
	drainTimeout = 20 * time.Second
)

// ErrNotDrained means that the gateway stopped by cutting off requests.
var ErrNotDrained = errors.New("requests were still running")

// Options are what the command line says.
type Options struct {
	Listen string // host:port
	Log    *slog.Logger
	// NoTraffic has a demo make no reads of its own.
	NoTraffic bool
	// Ready is called with the gateway's URL once it takes requests.
	Ready func(url string)
}

// Serve runs the gateway that a config file describes until ctx ends, and then
// lets the requests in progress finish.
func Serve(ctx context.Context, file string, opts Options) error {
	cfg, err := readConfig(file)
	if err != nil {
		return err
	}
	return serve(ctx, cfg, opts, func(context.Context, *gateway) {})
}

// Check finds every mistake that would keep Serve from starting, but for an address that is
// taken. It takes no request and loads no key.
func Check(ctx context.Context, file string, opts Options) error {
	cfg, err := readConfig(file)
	if err != nil {
		return err
	}
	if _, err := cfg.resolveAccess(opts.Log); err != nil {
		return err
	}
	if _, err := addressOf(opts.Listen, cfg.tokens.full); err != nil {
		return err
	}
	g, err := prepare(ctx, cfg, opts.Log, (*gateway).tryCache, (*gateway).tryFollower)
	if err == nil {
		g.close()
	}
	return err
}

// resolveAccess settles the tokens, and reads the certificate if there is one. It returns all
// the mistakes so far.
func (c *config) resolveAccess(log *slog.Logger) (secure *tls.Config, _ error) {
	if err := c.src.err(); err != nil {
		return nil, err
	}
	c.tokens.full = cmp.Or(c.tokens.full, strings.TrimSpace(os.Getenv(TokenVariable)))
	switch t := c.tokens; {
	case t.read == "":
	case t.full == "":
		c.src.report("read_token", "needs token too, or %s, for those who invalidate", TokenVariable)
	case t.read == t.full:
		c.src.report("read_token", "is the same as token, so it could invalidate")
	}
	secure = c.serverTLS(log)
	return secure, c.src.err()
}

// serve also runs beside, until its context ends.
func serve(ctx context.Context, cfg *config, opts Options, beside func(context.Context, *gateway)) error {
	listener, url, err := cfg.listen(opts)
	if err != nil {
		return err
	}
	defer listener.Close()
	g, err := open(ctx, cfg, opts.Log)
	if err != nil {
		return err
	}
	defer g.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	g.workers.Go(func() { beside(ctx, g) })
	return g.serveOn(ctx, listener, url, cfg.tokens, opts)
}

// listen also returns the URL of what it listens on.
func (c *config) listen(opts Options) (_ net.Listener, url string, _ error) {
	secure, err := c.resolveAccess(opts.Log)
	if err != nil {
		return nil, "", err
	}
	tcp, err := listen(opts.Listen, c.tokens.full)
	if err != nil {
		return nil, "", err
	}
	c.dashboard.Title = cmp.Or(c.dashboard.Title, titleAt(tcp.Addr().String()))
	if secure != nil {
		return tls.NewListener(stallListener{tcp}, secure), "https://" + tcp.Addr().String(), nil
	}
	return stallListener{tcp}, "http://" + tcp.Addr().String(), nil
}

func (g *gateway) serveOn(ctx context.Context, listener net.Listener, url string, access tokens, opts Options) error {
	server := &http.Server{
		Handler:           g.handler(access),
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       headerTimeout, // no route takes a body, but net/http reads one to its end
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(opts.Log.Handler(), slog.LevelWarn),
	}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	opts.Ready(url)
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	opts.Log.Info("levee: draining")
	draining, stop := context.WithTimeout(context.Background(), drainTimeout)
	defer stop()
	if err := server.Shutdown(draining); err != nil {
		return fmt.Errorf("%w after %v: %w", ErrNotDrained, drainTimeout, err)
	}
	return nil
}

func listen(address, token string) (*net.TCPListener, error) {
	addr, err := addressOf(address, token)
	if err != nil {
		return nil, err
	}
	return net.ListenTCP("tcp", addr)
}

// addressOf judges the address that would be bound, not the name that it was given.
func addressOf(address, token string) (*net.TCPAddr, error) {
	if strings.ContainsAny(address, "@=/") { // the resolver would look up, and quote, pieces of a password
		return nil, errors.New("--listen takes host:port, such as 127.0.0.1:8080, and not a URL")
	}
	addr, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen takes host:port, such as 127.0.0.1:8080: %w", err)
	}
	if token == "" && !addr.IP.IsLoopback() {
		return nil, fmt.Errorf("--listen %s is open to other machines, so it needs a token: set %s, or token in the config file",
			address, TokenVariable)
	}
	return addr, nil
}

package gateway

import (
	"cmp"
	"context"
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

// serve also runs beside, until its context ends.
func serve(ctx context.Context, cfg *config, opts Options, beside func(context.Context, *gateway)) error {
	if err := cfg.src.err(); err != nil {
		return err
	}
	token := cmp.Or(cfg.token, strings.TrimSpace(os.Getenv(TokenVariable)))
	listener, err := listen(opts.Listen, token)
	if err != nil {
		return err
	}
	defer listener.Close()
	g, err := open(ctx, cfg, opts.Log)
	if err != nil {
		return cmp.Or(ctx.Err(), err) // a check that was cut short has found no mistake
	}
	defer g.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	g.workers.Go(func() { beside(ctx, g) })

	server := &http.Server{
		Handler:           g.handler(token),
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       headerTimeout, // no route takes a body, but net/http reads one to its end
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(opts.Log.Handler(), slog.LevelWarn),
	}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	opts.Ready("http://" + listener.Addr().String())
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

// listen judges the address that it binds, not the name that it was given.
func listen(address, token string) (net.Listener, error) {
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
	return net.ListenTCP("tcp", addr)
}

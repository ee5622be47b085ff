package scratch

import (
	"context"
	"net"
	"slices"
	"sync"

	"github.com/levee/levee/internal/slot"
)

// Hosted imitates a hosted Redis: one address, with one or more shards behind it, and the
// limits of a service. Its methods may be called concurrently.
//
// Each command goes to the shard of its first key, and one without a key to the first
// shard, which also carries the subscriptions. A command for a dead shard gets an error, and
// the client's connection stays open, so a shard can restart without the client noticing.
type Hosted struct {
	limits   Limits
	listener net.Listener
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
	scripts  sync.Map // from the SHA-1 of a client's script to that of the one sent in its place

	mu     sync.Mutex
	shards []string
}

// StartHosted listens on a free loopback port. The shards are one server's address, or
// those of a Cluster's masters in the order of their slots, which they share evenly.
func StartHosted(limits Limits, shards ...string) (*Hosted, error) {
	listener, err := net.Listen("tcp", addr(0))
	if err != nil {
		return nil, err
	}
	h := &Hosted{limits: limits, listener: listener, shards: slices.Clone(shards)}
	h.ctx, h.stop = context.WithCancel(context.Background())
	h.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			h.running.Go(func() { h.serve(client) })
		}
	})
	return h, nil
}

// Addr returns the host and port to connect to.
func (h *Hosted) Addr() string { return h.listener.Addr().String() }

// URL returns Addr as a Redis URL.
func (h *Hosted) URL() string { return "redis://" + h.Addr() }

// Reroute sends the later commands for the shard at one address to another, as after a failover.
func (h *Hosted) Reroute(from, to string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.shards[slices.Index(h.shards, from)] = to
}

// shardOf returns the address of the key's shard. The empty key is in the first slot.
func (h *Hosted) shardOf(key string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	shard := len(h.shards) - 1
	for slot.Of(key) < shard*slot.Count/len(h.shards) {
		shard--
	}
	return h.shards[shard]
}

// Close ends all connections and waits for the goroutines.
func (h *Hosted) Close() error {
	err := h.listener.Close()
	h.stop()
	h.running.Wait()
	return err
}

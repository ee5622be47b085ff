package pipe

import (
	"context"
	"net"
)

// Dial opens a connection to the shard as its client would, but sends nothing on it.
func (s *Shard) Dial(ctx context.Context) (net.Conn, error) {
	o := s.strict.Options()
	return o.Dialer(ctx, o.Network, o.Addr)
}

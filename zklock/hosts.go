package zklock

// hosts offers the servers in turn, and leaves their names to be resolved at
// each dial. The client's own provider resolves them once, so it fails to start
// while a name is missing and never follows a server that moves.
//
// Only the client's connecting goroutine uses it.
type hosts struct {
	servers []string
	next    int
	tries   int // since the last success
}

func (h *hosts) Init(servers []string) error {
	h.servers = servers
	return nil
}

func (h *hosts) Len() int   { return len(h.servers) }
func (h *hosts) Connected() { h.tries = 0 }

// Next also says when all servers have failed, so that the client pauses.
func (h *hosts) Next() (server string, allFailed bool) {
	server = h.servers[h.next]
	allFailed = h.tries > 0 && h.tries%len(h.servers) == 0
	h.next = (h.next + 1) % len(h.servers)
	h.tries++
	return server, allFailed
}

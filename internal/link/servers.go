package link

import "slices"

// Servers names the Redis servers that have this process's writes, or is nil until one has
// answered. A server that may have lost a write has another name from then on.
//
// A name appears only after the writes that its server may lack have been deferred. So if
// Deferred is zero after a call, each server named has all of this process's earlier writes.
func (l *Link) Servers() []string {
	if names := l.servers.Load(); names != nil {
		return *names
	}
	return nil
}

// noteServers comes after a round's repairs.
func (l *Link) noteServers() {
	marks := slices.Clone(l.hidden)
	for _, tag := range l.tags {
		marks = append(marks, l.markOf(tag))
	}
	var names []string
	for _, m := range marks {
		if m.acked != 0 {
			names = append(names, m.server.String())
		}
	}
	l.servers.Store(&names)
}

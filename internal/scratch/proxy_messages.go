package scratch

import (
	"bytes"
	"strconv"
)

// eventsChannel is in the name of each channel whose messages a Proxy can drop or hold.
var eventsChannel = []byte(":events:")

// DropMessages throws away, until Heal, the pub/sub messages on channels whose names
// contain ":events:". The subscriptions stay up, and all else still arrives.
func (p *Proxy) DropMessages() { p.locked(func() { p.dropMessages = true }) }

// HoldMessages is like DropMessages, but Heal delivers the messages, in their order.
func (p *Proxy) HoldMessages() {
	p.locked(func() {
		if p.released == nil {
			p.released = make(chan struct{})
		}
	})
}

// DroppedMessages returns how many messages DropMessages has thrown away.
func (p *Proxy) DroppedMessages() int { return int(p.dropped.Load()) }

// HeldMessages returns how many messages HoldMessages has held back, delivered since or not.
func (p *Proxy) HeldMessages() int { return int(p.held.Load()) }

// nextReply returns the size of the first reply in a subscriber's stream, which is zero
// while it is incomplete, and whether it is a message on an events channel. What is not
// RESP counts as one reply, so that it is passed on.
func nextReply(stream []byte) (size int, event bool) {
	var words [][]byte
	rest := stream
	for values := 1; values > 0; values-- {
		line, after, whole := bytes.Cut(rest, []byte("\r\n"))
		if !whole {
			return 0, false
		}
		if len(line) == 0 {
			return len(stream), false
		}
		rest = after
		n, _ := strconv.Atoi(string(line[1:]))
		switch line[0] {
		case '*', '>', '~':
			values += max(n, 0)
		case '%':
			values += 2 * max(n, 0)
		case '$', '=', '!':
			if n < 0 {
				continue
			}
			if len(rest)-2 < n {
				return 0, false
			}
			words, rest = append(words, rest[:n]), rest[n+2:]
		case '+', '-', ':', '_', '#', ',', '(':
		default:
			return len(stream), false
		}
	}
	// The channel comes just before the payload in a message, pmessage and smessage alike.
	event = len(words) >= 3 && bytes.HasSuffix(words[0], []byte("message")) && bytes.Contains(words[len(words)-2], eventsChannel)
	return len(stream) - len(rest), event
}

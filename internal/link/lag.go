package link

// A cache with ReplicaLag must know of every write that a replica may still lack, whoever
// made it and with whatever settings. The journals have them.

import (
	"fmt"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/journal"
)

// recalled reports whether each listener knows the writes from before it was attached.
func (t *Topic) recalled() bool { return t.recallsMade.Load() == t.recallsWanted.Load() }

// recall tells new listeners with ReplicaLag of the writes that came before them.
func (l *Link) recall() error {
	wanted := make(map[*Topic]uint64)
	var span time.Duration
	for _, t := range l.allTopics() {
		if !t.recalled() {
			wanted[t], span = t.recallsWanted.Load(), max(span, time.Duration(t.lag.Load()))
		}
	}
	if len(wanted) == 0 {
		return nil
	}

	var unknownUntil clock.Instant
	for _, j := range l.journals.All() {
		if !j.Up() {
			unknownUntil = clock.Now()
			continue
		}
		until, err := j.Recall(span, l.dataBegan, func(e journal.Entry, at clock.Instant) {
			if t := l.topic(e.Cache); wanted[t] != 0 {
				t.recallEntry(e, at)
			}
		})
		if err != nil {
			return fmt.Errorf("reading the journal of writes: %w", err)
		}
		unknownUntil = max(unknownUntil, until)
	}
	for t, n := range wanted {
		t.each(func(l Listener) { l.WasCleared(unknownUntil) })
		t.recallsMade.Store(n)
	}
	return nil
}

func (t *Topic) recallEntry(e journal.Entry, at clock.Instant) {
	switch e.Kind {
	case journal.Written:
		for _, id := range e.Items {
			t.each(func(l Listener) { l.WasWritten(id, at) })
		}
	case journal.Raised:
		t.each(func(l Listener) { l.WasCleared(at) })
	case journal.Renewed:
	}
}

// Confirm asks for every write up to now, as its message may still be on the way. The
// function that it returns waits, and reports whether the listeners have been told of them all.
func (t *Topic) Confirm() (wait func() bool) {
	confirmed := t.link.journals.Confirm(t.names.Name)
	return func() bool { return confirmed() && t.recalled() }
}

package link

// This file has what the link does with the journals' entries, and with their loss.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/journal"
	"github.com/levee/levee/internal/nested"
	"github.com/levee/levee/internal/pipe"
)

// A follower is a link as its journals see it.
type follower struct{ *Link }

func (f follower) Apply(e journal.Entry) {
	if e.Sender == f.names.Process { // our own were applied when they were made
		return
	}
	t := f.topic(e.Cache)
	if t == nil {
		return
	}
	for _, item := range e.Items {
		switch e.Kind {
		case journal.Written:
			t.written(item)
		case journal.Raised, journal.Renewed:
			t.hearGeneration(item, e.Kind == journal.Raised)
		}
	}
}

func (f follower) Behind() { f.hurry() }

func (f follower) Opened() {
	if f.lossesPassedOn.Load() != 0 { // until then, nothing counts as heard
		f.lose()
		f.kick()
	}
}

func (f follower) Lost(j *journal.Journal, wentBack bool) {
	f.mu.Lock()
	f.wentBack[j] = f.wentBack[j] || wentBack
	f.mu.Unlock()
	f.logLoss.Do(func() {
		f.log.Warn("levee: redis no longer has every write that this process may have missed; local copies are checked again")
	})
	f.lose()
	f.kick()
}

// takeWentBack reports whether a journal on the shard has gone back since the last call.
func (l *Link) takeWentBack(shard *pipe.Shard) (wentBack bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for j, back := range l.wentBack {
		if j.Shard() == shard {
			wentBack = wentBack || back
			delete(l.wentBack, j)
		}
	}
	return wentBack
}

// lose notes that this process may never hear of some writes. It is not linked from now
// until a round has told the listeners.
func (l *Link) lose() {
	l.losses.Add(1)
	now := clock.Now()
	for _, t := range l.allTopics() {
		t.each(func(l Listener) { l.WasCleared(now) })
	}
}

// relink tells the listeners that the link is back, if it was not whole. Unless something
// has been lost, they have had every write from the journals, and keep what they hold.
//
// It waits for a subscription that has been proven. Before that, a copy that is checked
// could miss the next write of a process of format 1.
func (l *Link) relink() {
	losses := l.losses.Load()
	lost := losses != l.lossesTold.Load()
	if !lost && !l.broke {
		return
	}
	for _, t := range l.allTopics() {
		if lost {
			t.each(Listener.Missed)
		}
		t.each(Listener.Relinked)
	}
	l.broke = false
	l.breaks.Add(1)
	l.lossesTold.Store(losses)
	l.lossesPassedOn.Store(losses)
}

// passOnLosses takes the place of relink in a round without a subscription, when the journals
// are all that tells of writes. The listeners are told once more when there is one.
func (l *Link) passOnLosses() {
	if losses := l.losses.Load(); l.lossesPassedOn.Swap(losses) != losses {
		for _, t := range l.allTopics() {
			t.each(Listener.Missed)
		}
	}
}

// readJournals finishes a round's readings, and reports whether it has read every journal.
func (l *Link) readJournals(readings map[*journal.Journal]journal.Reading, sent clock.Instant) (all bool, failure error) {
	all = true
	var first *journal.Journal
	for _, j := range l.journals.All() {
		r, asked := readings[j]
		if !asked {
			all = false
		} else if err := r.Finish(); err != nil {
			all, failure = false, cmp.Or(failure, fmt.Errorf("reading the journal of writes: %w", err))
		} else {
			first = cmp.Or(first, j)
		}
	}
	if first != nil {
		l.noteJournalInUse(first, sent)
	}
	return all, failure
}

// noteJournalInUse takes the first journal that answers, to which writes now go. If an earlier
// one has failed, it may have held the last entries back, and nobody can read them there.
// We repeat our own, but another's writer may have exited.
func (l *Link) noteJournalInUse(j *journal.Journal, readAt clock.Instant) {
	if all := l.journals.All(); l.inUse != nil && slices.Index(all, j) > slices.Index(all, l.inUse) {
		l.lose()
		for _, t := range l.allTopics() {
			t.repeat(l.inUseReadAt)
			t.announceAgain(l.inUseReadAt)
		}
	}
	l.inUse, l.inUseReadAt = j, readAt
}

func (t *Topic) hearGeneration(text string, raised bool) {
	if generation, err := strconv.ParseInt(text, 10, 64); err == nil {
		t.adopt(generation, raised, true)
		t.inUse.Store(true) // if Redis has lost it already, the next round puts it back
	}
}

// CatchUp applies every write that has reached Redis, as a rule in one round trip.
func (l *Link) CatchUp(ctx context.Context) (known nested.Known) {
	keysConfirmed, tagsConfirmed := l.journals.CatchUp(), l.tagLog.Confirm()
	known.Keys, known.Format1 = keysConfirmed(ctx.Done())
	known.Keys = known.Keys && l.lossesPassedOn.Load() == l.losses.Load()
	known.Tags = tagsConfirmed(ctx.Done())
	return known
}

package journal

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/levee/levee/internal/pipe"
)

// SetFormat1 says whether this process has lately seen a sign of one of format 1, on any
// shard. An append looks for itself only on its own.
func (s *Set) SetFormat1(present bool) { s.format1.Store(present) }

// Arguments returns the first keys and arguments of a script that appends e with [AppendLua].
// [Journal.Appended] takes what that function returns.
func (j *Journal) Arguments(e Entry) (keys []string, args []any) {
	// Processes of format 1 leave their sign beside the main journal only.
	format1 := j.format1.Load() || j != j.Main()
	return []string{j.key, j.names.Since(j.tag)}, []any{j.names.Channel, j.header, format1, j.names.FormerChannel, e.text()}
}

// A Receipt is a journal's answer to an append.
type Receipt struct {
	at       int64
	confirms string
}

// SinceConfirm is how long before the append a process last called [Set.Confirm] for the
// cache, or for one that shares its bucket.
func (r Receipt) SinceConfirm(cache string) time.Duration {
	_, rest, _ := strings.Cut(r.confirms, " "+bucketOf(cache)+"=")
	text, _, _ := strings.Cut(rest, " ")
	confirmed, _ := strconv.ParseInt(text, 10, 64) // 0 if there has been none
	return time.Duration(r.at-confirmed) * time.Microsecond
}

// Appended takes the reply to an append. If Redis has held the entry back, and no earlier
// writer has that duty, it sees to the delivery.
func (j *Journal) Appended(reply pipe.Reply) Receipt {
	number, wait := reply.Int(1), reply.Int(2)
	if wait > 0 && j.pipe.Hold() {
		time.AfterFunc(time.Duration(wait)*time.Microsecond+promptAfter, func() {
			defer j.pipe.Release()
			j.prompt(number)
		})
	}
	return Receipt{at: reply.Int(0), confirms: reply.Text(3)}
}

// promptAfter is how long a delivery that is due is left to another writer's append.
const promptAfter = time.Millisecond

// prompt has Redis deliver what it holds back, unless the given entry has been heard.
func (j *Journal) prompt(number int64) {
	if j.at().number < number {
		_ = j.pipe.Do(j.readCall(atEnd, 0, noBucket).Urgent()).Err() // any process's next heartbeat does the same
	}
}

// An Appending is an entry on its way to a journal.
type Appending struct {
	entry   Entry
	untried []*Journal
	journal *Journal
	call    *pipe.Call
}

// Append sends e to the first journal whose shard is up.
func (s *Set) Append(e Entry) *Appending {
	a := &Appending{entry: e, untried: s.journals}
	a.tryNext()
	return a
}

func (a *Appending) tryNext() {
	for len(a.untried) > 1 && !a.untried[0].Up() {
		a.untried = a.untried[1:]
	}
	a.journal, a.untried = a.untried[0], a.untried[1:]
	keys, args := a.journal.Arguments(a.entry)
	a.call = a.journal.pipe.Do(appendScript.CallKeys(keys, args...).Urgent())
}

// Wait waits until a journal has taken the entry, each has failed, or ctx ends.
func (a *Appending) Wait(ctx context.Context) (_ Receipt, failure error) {
	for a.call.Wait(ctx.Done()) {
		reply, err := a.call.Reply(4)
		if err == nil {
			return a.journal.Appended(reply), nil
		}
		if failure = cmp.Or(failure, err); len(a.untried) == 0 {
			return Receipt{}, failure
		}
		a.tryNext()
	}
	return Receipt{}, ctx.Err()
}

package dashboard

import "github.com/levee/levee/internal/status"

// behindAfter is a lag that outlasts a takeover by another process.
const behindAfter = 10_000

type followerReport struct {
	status.Follower
	Behind bool `json:"behind"`
}

type followerWatch struct {
	identity
	read func() status.Follower
}

func (w *followerWatch) report() followerReport {
	s := w.read()
	s.Name = w.name
	return followerReport{s, s.Lag > behindAfter || s.Problem != ""}
}

func (w *followerWatch) sample(now instant, events *eventLog) {
	events.note(now, event{Kind: followerBehind, Follower: w.name}, w.report().Behind)
}

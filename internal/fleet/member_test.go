package fleet

import (
	"log/slog"
	"testing"
	"time"

	"github.com/levee/levee/internal/link"
	"github.com/levee/levee/internal/origin"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/testserver"
	"github.com/levee/levee/internal/wire"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func newFleet(t *testing.T, limit int) Fleet {
	t.Helper()
	p, err := pipe.New(testserver.Redis(t).Client(), time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	names, quiet := wire.NewNames("levee", 0), slog.New(slog.DiscardHandler)
	l := link.New(p, names, 1, quiet)
	t.Cleanup(p.Close)
	t.Cleanup(l.Close)
	return Fleet{Pipe: p, Link: l, Names: names, Origin: "db", Limit: limit, Log: quiet}
}

func joinQueue(t *testing.T, f Fleet) (*origin.Queue, *Member) {
	q := origin.NewQueue(origin.QueueConfig{MaxQueue: 10, MaxWait: time.Minute})
	m := f.Join(q, f.Limit, nil)
	t.Cleanup(m.Leave)
	return q, m
}

func awaitShare(t *testing.T, q *origin.Queue, want int) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); q.Usage().Limit != want; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the share is %d, want %d", q.Usage().Limit, want)
		}
	}
}

func TestNewcomerGetsOnlyWhatRunningLoadsHaveGivenUp(t *testing.T) {
	f := newFleet(t, 4)
	a, _ := joinQueue(t, f)
	awaitShare(t, a, 4)
	var permits []*origin.Permit
	for range 3 {
		permit, err := a.Acquire(t.Context(), origin.Need{Class: origin.Caller})
		if err != nil {
			t.Fatal(err)
		}
		permits = append(permits, permit)
	}

	b, newcomer := joinQueue(t, f)
	for range 2 {
		b.Claim(origin.Need{Class: origin.Caller}, make(chan struct{}, 1))
	}
	awaitShare(t, a, 2)
	awaitShare(t, b, 1)
	permits[0].Release()
	awaitShare(t, b, 2)

	b.Close()
	newcomer.Leave()
	awaitShare(t, a, 4)
	for _, permit := range permits {
		permit.Release()
	}
}

func TestScanTakesOnePermitAndIsNoProcess(t *testing.T) {
	f := newFleet(t, 4)
	q, member := joinQueue(t, f)
	awaitShare(t, q, 4)
	permit, leave, err := f.JoinAsScan(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if processes := member.View().Processes; q.Usage().Limit != 3 || processes != 1 {
		t.Errorf("the share is %d in a fleet of %d", q.Usage().Limit, processes)
	}
	permit.Release()
	leave()
	awaitShare(t, q, 4)
}

func TestReportsPassABacklogOfWrites(t *testing.T) {
	f := newFleet(t, 4)
	a, _ := joinQueue(t, f)
	awaitShare(t, a, 4)

	// These urgent calls hold every pipeline of the shard, and leave more waiting behind them.
	var backlog []*pipe.Call
	for range 8 {
		backlog = append(backlog, f.Pipe.Do(pipe.Command("gate", "blpop", "gate", 0).Urgent()))
		time.Sleep(10 * time.Millisecond) // so that they do not share one pipeline
	}
	b, _ := joinQueue(t, f)
	awaitShare(t, b, 2)
	if err := f.Pipe.DoAlone(pipe.Command("gate", "rpush", "gate", 1, 2, 3, 4, 5, 6, 7, 8)).Err(); err != nil {
		t.Fatal(err)
	}
	for _, call := range backlog {
		if err := call.Err(); err != nil {
			t.Fatal("the backlog ended by itself: ", err)
		}
	}
}

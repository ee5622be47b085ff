package drill

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"time"
)

// replayBatch is how many keys each worker gets at a time. All end one batch before
// any starts the next, so no read is further than a batch from its place in the trace.
const replayBatch = 64

// ReplayOptions mirror the argument and the own flags of the replay command.
type ReplayOptions struct {
	File      string
	TTL       time.Duration
	LocalSize int
}

func (o ReplayOptions) validate() error {
	if o.TTL < time.Millisecond {
		return fmt.Errorf("--ttl is %v, and must be at least 1ms", o.TTL)
	}
	return checkRange("local-size", o.LocalSize, 100_000_000)
}

// A ReplayRow is the outcome of a replay. Its JSON names are part of the command's interface.
type ReplayRow struct {
	Scenario    string `json:"scenario"`
	Requests    int    `json:"requests"`
	LocalHits   int    `json:"local_hits"`
	RedisHits   int    `json:"redis_hits"`
	OriginLoads int    `json:"origin_loads"`

	// Each tier's ratio is of the reads that reached it.
	LocalHitRatio float64 `json:"local_hit_ratio"`
	RedisHitRatio float64 `json:"redis_hit_ratio"`
	HitRatio      float64 `json:"hit_ratio"`
}

// A tally counts where reads were answered. A replay keeps no samples, since a trace may be of any length.
type tally struct{ Reads, Local, Redis, Loads int }

func (t *tally) add(more tally) {
	*t = tally{t.Reads + more.Reads, t.Local + more.Local, t.Redis + more.Redis, t.Loads + more.Loads}
}

func (t tally) row() ReplayRow {
	return ReplayRow{
		Scenario: "replay", Requests: t.Reads, LocalHits: t.Local, RedisHits: t.Redis, OriginLoads: t.Loads,
		LocalHitRatio: ratio(t.Local, t.Reads),
		RedisHitRatio: ratio(t.Redis, t.Reads-t.Local),
		HitRatio:      ratio(t.Local+t.Redis, t.Reads),
	}
}

func ratio(part, whole int) float64 { return float64(part) / float64(max(whole, 1)) }

// Replay reads the keys of a trace through a fleet. Of opts it uses Procs, Real,
// RedisURL and Worker. It cleans up as Run does.
func Replay(ctx context.Context, opts Options, replay ReplayOptions, observer Observer) (row ReplayRow, err error) {
	if err := cmp.Or(replay.validate(), checkRange("procs", opts.Procs, maxProcs)); err != nil {
		return row, err
	}
	if err := checkRedisURL(opts.RedisURL); err != nil {
		return row, fmt.Errorf("--redis: %w", err)
	}
	s := newStage(opts, observer)
	defer func() { err = s.finish(ctx, err) }()

	trace, err := openTrace(ctx, replay.File)
	if err != nil {
		return row, err
	}
	defer trace.Close()
	note, err := s.openRedis(ctx)
	if err != nil {
		return row, err
	}
	observer.Note("Redis:    " + note)
	observer.Note(fmt.Sprintf("Cache:    %s with %s each, and a TTL of %v",
		counted(opts.Procs, "process"), counted(replay.LocalSize, "local value"), replay.TTL))

	f, err := startFleet(opts.Worker, opts.Procs)
	if err != nil {
		return row, err
	}
	defer f.kill()
	if _, err := f.ask(ctx, command{Action: actionOpenReplay, Brief: brief{Prefix: s.prefix, Redis: s.redis}, Replay: replay}); err != nil {
		return row, err
	}
	total, err := f.replay(ctx, trace, observer)
	return total.row(), err
}

// replay deals the keys out in turn, as a load balancer would.
func (f fleet) replay(ctx context.Context, trace traceFile, observer Observer) (total tally, err error) {
	hands, dealt := make([][][]byte, len(f)), 0
	flush := func() error {
		replies, err := f.askEach(ctx, func(i int) command { return command{Action: actionReplay, Keys: hands[i]} })
		for _, r := range replies {
			total.add(r.Tally)
		}
		clear(hands)
		observer.Progress("replay: " + counted(total.Reads, "read"))
		return err
	}
	err = trace.each(ctx, func(key []byte) error {
		hand := &hands[dealt%len(f)]
		*hand = append(*hand, bytes.Clone(key))
		if dealt++; dealt%(replayBatch*len(f)) == 0 {
			return flush()
		}
		return nil
	})
	if err == nil {
		err = flush()
	}
	return total, err
}

package status

// This file is a dashboard's side of a roll call.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

// maxProcesses bounds the answers of one round.
const maxProcesses = 10_000

// A Caller calls the roll of a fleet. Its methods are for one goroutine.
type Caller struct {
	Pipe  *pipe.Pipe
	Names wire.Names

	pubsub    *redis.PubSub // nil until a call, and after a failure
	listening sync.WaitGroup

	mu      sync.Mutex
	answers map[string]Process
	heardAt []time.Time // of each answer
	bytes   int
	echoed  bool
}

// A Round is the answers since the round before.
type Round struct {
	Processes map[string]Process // by ID
	Bytes     int
	// Age is how long before the round's end most of them had answered, and so read their counters.
	Age time.Duration
}

// Call asks every process for its status, and returns those that have come by the time
// that the next call is due. An error means that some answers may have gone unheard.
func (c *Caller) Call(ctx context.Context, every time.Duration) (Round, error) {
	over := time.After(every)
	err := c.send(ctx, every)
	select {
	case <-over:
	case <-ctx.Done():
	}

	c.mu.Lock()
	round, echoed := Round{Processes: c.answers, Bytes: c.bytes}, c.echoed
	if len(c.heardAt) > 0 {
		round.Age = time.Since(c.heardAt[len(c.heardAt)/2])
	}
	c.answers, c.heardAt, c.bytes, c.echoed = nil, nil, 0, false
	c.mu.Unlock()
	if err == nil && !echoed {
		err = errors.New("the subscription to the processes' answers hears nothing")
	}
	if err != nil {
		c.Close()
	}
	return round, err
}

func (c *Caller) send(ctx context.Context, every time.Duration) error {
	if c.pubsub == nil {
		if err := c.subscribe(ctx); err != nil {
			return err
		}
	}
	// The empty message shows that the subscription works, in a fleet that has no process.
	m := wire.Message{Kind: wire.RollCall, Sender: c.Names.Process, Name: "*", Body: strconv.FormatInt(every.Milliseconds(), 10)}
	echo, call := publish(c.Pipe, c.Names, c.Names.StatusChannel(), nil), publish(c.Pipe, c.Names, c.Names.Channel, []byte(m.String()))
	c.Pipe.Send(echo, call)
	if err := echo.Err(); err != nil {
		return err
	}
	return call.Err()
}

func (c *Caller) subscribe(ctx context.Context) error {
	shards, err := c.Pipe.Shards()
	up := slices.IndexFunc(shards, (*pipe.Shard).Up)
	if up < 0 {
		if err == nil && len(shards) > 0 {
			err = shards[0].Cause()
		}
		return cmp.Or(err, pipe.ErrDown)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second+8*c.Pipe.Timeout())
	defer cancel()
	pubsub := shards[up].Subscribe(ctx, c.Names.StatusChannel())
	c.pubsub = pubsub
	if _, err := pubsub.ReceiveTimeout(ctx, time.Second+c.Pipe.Timeout()); err != nil {
		return fmt.Errorf("subscribing to %s: %w", c.Names.StatusChannel(), err)
	}
	c.listening.Go(func() {
		for {
			m, err := pubsub.ReceiveMessage(context.Background())
			if err != nil {
				return // the next round hears no echo
			}
			c.hear(m.Payload)
		}
	})
	return nil
}

func (c *Caller) hear(payload string) {
	var p Process
	valid := json.Unmarshal([]byte(payload), &p) == nil && p.ID != ""
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.echoed = true; !valid || len(c.answers) == maxProcesses {
		return
	}
	if c.answers == nil {
		c.answers = make(map[string]Process)
	}
	c.answers[p.ID], c.bytes = p, c.bytes+len(payload)
	if !p.Left && len(c.heardAt) < maxProcesses {
		c.heardAt = append(c.heardAt, time.Now())
	}
}

// Close ends the subscription. A later Call makes another.
func (c *Caller) Close() {
	if c.pubsub != nil {
		_ = c.pubsub.Close() // it is of no more use
		c.listening.Wait()
		c.pubsub = nil
	}
}

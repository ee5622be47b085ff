// Package embedded runs a stand-in for Redis inside the process, so that the drills,
// the demo and users' tests need nothing installed.
package embedded

import (
	"context"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

// StartRedis starts miniredis on a free loopback port.
func StartRedis() (url string, stop func(), err error) {
	redis, err := miniredis.Run()
	if err != nil {
		return "", nil, err
	}
	redis.Server().SetPreHook(answerInfo)

	ctx, cancel := context.WithCancel(context.Background())
	var clock sync.WaitGroup
	clock.Go(func() { runClock(ctx, redis) })
	return "redis://" + redis.Addr(), func() {
		cancel()
		clock.Wait()
		redis.Close()
	}, nil
}

// answerInfo gives the run_id that miniredis lacks. Without one, levee has to send
// its recent writes again after every break, which costs the fleet its copies.
func answerInfo(peer *server.Peer, command string, _ ...string) (answered bool) {
	if command == "INFO" {
		peer.WriteBulk("run_id:de30\r\n")
	}
	return command == "INFO"
}

// expiryStep is how late a key can expire. Each step visits every key that has a TTL.
const expiryStep = 20 * time.Millisecond

// runClock tells miniredis that time passes, as its keys would not expire otherwise.
func runClock(ctx context.Context, redis *miniredis.Miniredis) {
	for last, tick := time.Now(), time.Tick(expiryStep); ; {
		select {
		case now := <-tick:
			redis.FastForward(now.Sub(last))
			last = now
		case <-ctx.Done():
			return
		}
	}
}

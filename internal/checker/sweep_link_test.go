package checker

import (
	"fmt"
	"testing"
	"time"

	"github.com/levee/levee"
)

// Setting up a connection takes several round trips, and Timeout is the limit of one.
// The longer Timeout is there because fixed limits inside levee can hide behind a short one.
func TestSweepLinkFormsAtAnyRoundTripBelowTimeout(t *testing.T) {
	for _, timeout := range []time.Duration{storeTimeout, time.Second} {
		for _, share := range sweptShares {
			if roundTrip := timeout * time.Duration(share) / 100; roundTrip < timeout {
				t.Run(fmt.Sprint(roundTrip, " of ", timeout), func(t *testing.T) {
					inVirtualTime(t, func(t *testing.T, redis *virtualServer) { awaitLink(t, redis, roundTrip, timeout) })
				})
			}
		}
	}
}

func awaitLink(t *testing.T, redis *virtualServer, roundTrip, timeout time.Duration) {
	proxy := redis.newProxy()
	proxy.Delay(roundTrip)
	store, err := redis.openStore(proxy, levee.StoreConfig{Timeout: timeout})
	must(t, err)
	defer store.Close()
	defer proxy.Cut() // so that Close waits for no reply: see process.close
	for limit := time.Now().Add(30 * timeout); !store.Stats().Linked; time.Sleep(timeout) {
		if time.Now().After(limit) {
			t.Fatalf("the link has not formed after %v", 30*timeout)
		}
	}
}

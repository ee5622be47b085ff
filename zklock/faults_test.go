package zklock_test

import (
	"context"
	"testing"
	"time"

	"github.com/levee/levee/internal/testserver"
	"github.com/levee/levee/zklock"
)

func TestNodeWhoseReplyWasLostIsRemoved(t *testing.T) {
	r := newRig(t)
	proxy := testserver.Proxy(t, r.server.Addr())
	holder, unlucky := r.open(r.server.Addr(), longSession), r.open(proxy.Addr(), longSession)
	defer r.lock(holder, "k")()
	defer r.lock(unlucky, "kept")()

	proxy.DropReplies()
	result := lockLater(t.Context(), unlucky)
	r.awaitLine(2)
	proxy.Cut()
	wantError(t, <-result, zklock.ErrUnavailable)
	proxy.Heal()

	r.awaitLine(1)
	r.awaitChildren(root+"/lock-kept", 1) // so it was not the session's end that removed it
}

func TestUnlockWithoutAConnectionTakesEffectLater(t *testing.T) {
	r := newRig(t)
	proxy := testserver.Proxy(t, r.server.Addr())
	holder, other := r.open(proxy.Addr(), longSession), r.open(r.server.Addr(), longSession)
	unlock := r.lock(holder, "k")
	defer r.lock(holder, "kept")()
	next := lockLater(t.Context(), other)
	r.awaitLine(2)

	proxy.Cut()
	unlock()
	proxy.Heal()
	must(t, <-next)
	r.awaitChildren(root+"/lock-kept", 1)
}

func TestCutOffHolderLosesTheLockAndHarmsNoSuccessor(t *testing.T) {
	r := newRig(t)
	proxy := testserver.Proxy(t, r.server.Addr())
	cutOff, other := r.open(proxy.Addr(), 2*time.Second), r.open(r.server.Addr(), longSession)
	lateUnlock := r.lock(cutOff, "k")

	proxy.Cut()
	defer r.lock(other, "k")()
	proxy.Heal()
	lateUnlock()
	r.awaitWorking(cutOff)
	r.awaitLine(1)
}

func TestLockEndsByItsDeadlineWhenZooKeeperHangs(t *testing.T) {
	r := newRig(t)
	proxy := testserver.Proxy(t, r.server.Addr())
	locker := r.open(proxy.Addr(), longSession)

	proxy.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	wantError(t, <-lockLater(ctx, locker), context.DeadlineExceeded)
	proxy.Heal()
	r.awaitWorking(locker)
	r.awaitNoNodes()
}

func TestLockFailsWhileZooKeeperIsDownAndWorksWhenItIsBack(t *testing.T) {
	r := newRig(t)
	early := r.open(r.server.Addr(), longSession)
	unlock := r.lock(early, "k")
	waiter := lockLater(t.Context(), early)
	r.awaitLine(2)

	r.server.Kill()
	wantError(t, <-waiter, zklock.ErrUnavailable)
	unlock()
	late, err := zklock.Open(zklock.Config{Servers: []string{r.server.Addr()}, Root: root, Logger: quiet})
	must(t, err)
	defer late.Close()
	wantError(t, <-lockLater(t.Context(), late), zklock.ErrUnavailable)

	r.server.Restart()
	r.awaitWorking(early)
	r.awaitWorking(late)
	r.awaitNoNodes()
}

package checker

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

type faultKind string

const (
	cutLink      faultKind = "cut link"
	frozenLink   faultKind = "frozen link"
	lostReplies  faultKind = "lost replies"
	swallowed    faultKind = "swallowed subscription"
	lateMessages faultKind = "late messages"
	slowLink     faultKind = "slow link"

	droppedMessages faultKind = "dropped messages"
	heldMessages    faultKind = "held messages"
	longDrop        faultKind = "messages dropped for long"
	cutFromJournal  faultKind = "cut link to the journal's shard"
	brokenBus       faultKind = "broken bus"

	emptyRestart    faultKind = "empty restart"
	snapshotRestart faultKind = "restart from a snapshot"
	frozenRedis     faultKind = "frozen Redis"
	failingOrigin   faultKind = "failing origin"
	stalledOrigin   faultKind = "stalled origin"
	overrun         faultKind = "load past its timeout"

	replacement faultKind = "process replaced"
)

var (
	linkFaults   = []faultKind{cutLink, frozenLink, lostReplies, swallowed, lateMessages, slowLink, droppedMessages, heldMessages, cutFromJournal}
	sharedFaults = []faultKind{emptyRestart, snapshotRestart, frozenRedis, failingOrigin, brokenBus, stalledOrigin, overrun}
	// gapFaults can lose a message while its subscription stays up. An evicted journal takes
	// with it the entries that it had yet to publish.
	gapFaults = []faultKind{droppedMessages, longDrop, evictedJournal, evictedUnreadJournal, evictedUnreadTags}
)

// A deck is the faults of one kind of deployment, and the checks that a run of them must make.
type deck struct {
	kinds  []faultKind
	extras []faultKind // are dealt too if -faults has room for them all
	least  map[rule]int
}

var (
	allFaults = slices.Concat(linkFaults, latencyFaults, sharedFaults, evictionFaults, []faultKind{longDrop, replacement})
	oneServer = deck{kinds: without(allFaults, cutFromJournal, brokenBus), least: least}

	clusterFaults = []faultKind{
		lostReplies, droppedMessages, cutFromJournal, snapshotRestart, frozenRedis, brokenBus, evictedUnreadJournal,
	}
	cluster = deck{kinds: clusterFaults, extras: without(allFaults, clusterFaults...), least: least}
)

func without(kinds []faultKind, unwanted ...faultKind) []faultKind {
	return slices.DeleteFunc(slices.Clone(kinds), func(kind faultKind) bool { return slices.Contains(unwanted, kind) })
}

// schedule deals n faults into episodes, whose faults overlap. It deals from whole
// decks, so that a short run has every kind.
//
// An episode has at most one shared fault, or else evictions, which need a server
// that answers. A replacement is alone, as a writer that exits
// is excused from sending again what a snapshot has undone. So is a long drop, which
// has a barrier of its own, and the loss of an unread tag, which any trouble of its writer would repair.
func schedule(random *rand.Rand, kinds []faultKind, n int) (episodes [][]faultKind) {
	var dealt []faultKind
	for len(dealt) < n {
		for _, i := range random.Perm(len(kinds)) {
			dealt = append(dealt, kinds[i])
		}
	}
	shared := func(kind faultKind) bool { return slices.Contains(sharedFaults, kind) }
	clashes := func(a, b faultKind) bool {
		return a == replacement || a == longDrop || a == evictedUnreadTags || shared(a) && (shared(b) || slices.Contains(evictionFaults, b))
	}
	var episode []faultKind
	for _, kind := range dealt[:n] {
		clash := slices.ContainsFunc(episode, func(other faultKind) bool { return clashes(kind, other) || clashes(other, kind) })
		if len(episode) > 0 && (len(episode) == processes || clash || random.IntN(4) == 0) {
			episodes, episode = append(episodes, episode), nil
		}
		episode = append(episode, kind)
	}
	return append(episodes, episode)
}

// inject runs an episode's faults, each link's on another process, and heals them.
func (r *run) inject(episode []faultKind, random *rand.Rand) {
	r.disturbed = true
	victims := random.Perm(len(r.fleet))
	r.mayHaveGaps = slices.ContainsFunc(episode, func(kind faultKind) bool { return slices.Contains(gapFaults, kind) })
	switch episode[0] {
	case replacement:
		r.note(r.replace(victims[0]))
		return
	case longDrop:
		r.dropForLong()
		return
	}
	errs := make([]error, len(episode))
	var faults sync.WaitGroup
	for i, kind := range episode {
		after, lasts := between(random, 0, 200*ms), between(random, 100*ms, 700*ms)
		intoBand := between(random, 0, latencyBand)
		own := r.stream(random.Uint64())
		faults.Go(func() {
			time.Sleep(after)
			switch victim := r.fleet[victims[i]]; {
			case slices.Contains(linkFaults, kind):
				r.spoilLink(kind, victim, lasts)
			case slices.Contains(latencyFaults, kind):
				r.slowDown(kind, victim, intoBand)
			case slices.Contains(evictionFaults, kind):
				errs[i] = r.evict(kind, victim, own)
			default:
				errs[i] = r.spoilShared(kind, lasts)
			}
		})
	}
	faults.Wait()
	for _, err := range errs {
		r.must(err)
	}
}

func (r *run) note(f fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.faults = append(r.history.faults, f)
}

// hold records a fault that has been in force since start, once it has lasted long enough.
func (r *run) hold(kind faultKind, process int, start instant, lasts time.Duration) {
	time.Sleep(start + lasts - r.now())
	r.note(fault{span: span{start, r.now()}, kind: kind, process: process})
}

// provoke writes some seldom-read keys and reads them back. On a slow machine,
// random traffic alone could miss a fault altogether.
func (r *run) provoke(p *process) {
	s := setups[0]
	keys := []int{s.keys - 1, s.keys - 2, s.keys - 3, s.keys - 4}
	r.invalidate(p, s, keys...)
	for _, key := range keys {
		if r.answered(p, cell{s, key}, time.Second) {
			return
		}
	}
}

func (r *run) spoilShared(kind faultKind, lasts time.Duration) error {
	switch kind {
	case emptyRestart, snapshotRestart:
		return r.restart(kind, lasts)
	case frozenRedis:
		if err := r.redis.Freeze(); err != nil {
			return err
		}
		r.hold(kind, 0, r.now(), lasts)
		return r.redis.Thaw()
	case brokenBus:
		return r.breakBus(lasts)
	case failingOrigin:
		r.setMood(mood{failing: true})
	case stalledOrigin:
		r.setMood(mood{stall: lasts})
	default:
		r.setMood(mood{overruns: 1})
	}
	r.hold(kind, 0, r.now(), lasts)
	r.setMood(mood{})
	return nil
}

// breakBus spreads writes over its time, as the bus loses only what is sent at the wrong moment.
func (r *run) breakBus(lasts time.Duration) error {
	var outdates sync.WaitGroup
	for i, p := range r.fleet {
		outdate := r.plantCopies(p)
		outdates.Go(func() {
			time.Sleep(lasts * time.Duration(i+1) / time.Duration(len(r.fleet)+1))
			outdate()
		})
	}
	defer outdates.Wait()
	start := r.now()
	err := r.redis.(*clusterServer).breakBus(lasts)
	r.hold(brokenBus, 0, start, 0)
	return err
}

func (r *run) setMood(m mood) { r.db.locked(func() { r.db.mood = m }) }

// restart loses everything, or else the writes of the time given.
func (r *run) restart(kind faultKind, lost time.Duration) error {
	if kind == snapshotRestart {
		outdate := r.plantCopies(r.fleet[0]) // so the snapshot has values that the lost writes remove
		if err := r.redis.save(); err != nil {
			return err
		}
		r.provoke(r.fleet[0])
		outdate()
		time.Sleep(lost)
	}
	start := r.now()
	if err := r.redis.restart(); err != nil {
		return err
	}
	r.note(fault{span: span{start, r.now()}, kind: kind})
	return nil
}

// replace closes a process and starts another, and waits until that has its seat.
func (r *run) replace(i int) fault {
	start := r.now()
	r.stopTraffic(r.fleet[i])
	r.barrier() // its last writes must not go with it
	r.disturbed = true
	r.fleet[i].close()
	r.matchAlarms(r.fleet[i])
	r.fleet[i] = r.startProcess(i)
	r.startTraffic(r.fleet[i])
	r.awaitSeats()
	return fault{span: span{start, r.now()}, kind: replacement}
}

// awaitSeats waits until the roster has every process and has dealt each its seat. A fault
// before then would meet an exception to promise 2.
func (r *run) awaitSeats() {
	r.await("promise 2: every process to get its seat", func() bool {
		time.Sleep(50 * ms)
		var head struct {
			Seen, FrozenUntil, StrictUntil int64
			Total                          struct{ Members, Scans, SeatShort, Whole int }
			Seats                          struct{ Broken int }
		}
		var text string
		for _, master := range r.redis.masters() { // all but one of them refuse
			text += master.HGet(context.Background(), rosterKey, ".head").Val()
		}
		if json.Unmarshal([]byte(text), &head) != nil || head.Seen < head.FrozenUntil || r.shape.strict && head.Seen < head.StrictUntil {
			return false // no seat is dealt in the pause after the roster's loss
		}
		return head.Total.SeatShort == 0 &&
			head.Total.Members-head.Total.Scans == len(r.fleet) && head.Total.Whole+head.Seats.Broken == r.shape.budget
	})
}

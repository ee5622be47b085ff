package checker

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

const (
	evictedRecords       faultKind = "evicted records"
	evictedLeases        faultKind = "evicted leases"
	evictedJournal       faultKind = "evicted journal"
	evictedUnreadJournal faultKind = "evicted journal, with entries that a process has missed"
	evictedTagLog        faultKind = "evicted log of tags"
	evictedUnreadTags    faultKind = "evicted log of tags and journal, with a tag that a process has missed"
	evictedGeneration    faultKind = "evicted generations"
	evictedLedger        faultKind = "evicted ledger"
	evictedRoster        faultKind = "evicted roster"
	evictedIndex         faultKind = "evicted index of the roster"
	evictedFilter        faultKind = "evicted filter"
	evictedHotKeys       faultKind = "evicted hot keys"
	evictedMarks         faultKind = "evicted marks"
	evictedSince         faultKind = "evicted start of data"
)

var evictionFaults = []faultKind{
	evictedRecords, evictedLeases, evictedJournal, evictedUnreadJournal, evictedGeneration, evictedLedger,
	evictedRoster, evictedIndex, evictedFilter, evictedHotKeys, evictedMarks, evictedSince, evictedTagLog, evictedUnreadTags,
}

const (
	rosterKey  = "levee:roster:{levee:ledger:model}"
	journalKey = "levee:journal:{0}"
)

// evictable names the keys of each kind, as docs/formats.md gives them. Redis evicts
// whole keys, so a lease goes with the record that has the field.
var evictable = map[faultKind]struct{ patterns, field string }{
	evictedRecords:       {"levee:record:*", ""},
	evictedLeases:        {"levee:record:*", "lease"},
	evictedJournal:       {"levee:journal:*", ""},
	evictedUnreadJournal: {"levee:journal:*", ""},
	evictedTagLog:        {"levee:tags:*", ""},
	evictedUnreadTags:    {"levee:tags:* levee:journal:*", ""},
	evictedGeneration:    {"levee:generation:*", ""},
	evictedLedger:        {"levee:ledger:*", ""},
	evictedRoster:        {rosterKey, ""},
	evictedIndex:         {rosterKey + ":due", ""},
	evictedFilter:        {"levee:filter:*", ""},
	evictedHotKeys:       {"levee:hot:*", ""},
	evictedMarks:         {"levee:mark:*", ""},
	evictedSince:         {"levee:since:*", ""},
}

// evictScript removes the keys in one step, and counts them.
const evictScript = `
local gone = 0
for pattern in string.gmatch(ARGV[1], '%S+') do
  for _, key in ipairs(redis.call('KEYS', pattern)) do
    if ARGV[2] == '' or redis.call('HEXISTS', key, ARGV[2]) == 1 then
      redis.call('DEL', key)
      gone = gone + 1
    end
  end
end
return gone`

// evict removes every key of a kind. It tries until there is one, so that the fault is
// real, except for the hot keys, which can take ten seconds to be posted.
func (r *run) evict(kind faultKind, p *process, random *rand.Rand) (err error) {
	keys := evictable[kind]
	for limit := r.now() + patience; r.now() < limit && err == nil; time.Sleep(max(20*ms, r.pace.period)) {
		after := r.prepareEviction(kind, p, random)
		start, gone := r.now(), 0
		for _, master := range r.redis.masters() {
			n, failure := master.Eval(context.Background(), evictScript, nil, keys.patterns, keys.field).Int()
			gone, err = gone+n, errors.Join(err, failure)
		}
		if gone > 0 || kind == evictedHotKeys {
			r.note(fault{span: span{start, r.now()}, kind: kind})
			limit = 0
		}
		after()
	}
	return err // if nothing was evicted, the run is found to lack this kind
}

// prepareEviction gives the keys something that only they know, and returns what shows its loss.
func (r *run) prepareEviction(kind faultKind, p *process, random *rand.Rand) (after func()) {
	switch kind {
	case evictedLeases:
		r.setMood(mood{stall: 100 * ms})
		at := cell{setups[0], setups[0].keys - 1}
		r.invalidate(p, at.cache, at.key)
		r.answered(p, at, 20*ms)
		return func() { r.setMood(mood{}) }
	case evictedRecords, evictedJournal:
		return r.outrunReplica(p, r.seldomRead(replicated, p))
	case evictedGeneration:
		return r.missClear(p)
	case evictedTagLog:
		r.plantTagged(p)()
	case evictedUnreadTags:
		outdate := r.plantTagged(p)
		heal := r.spoil(cutLink, p, 0)
		outdate()
		return heal
	case evictedUnreadJournal:
		unheard := []faultKind{cutLink, droppedMessages, heldMessages}[random.IntN(3)]
		outdate := r.plantCopies(p)
		heal := r.spoil(unheard, p, 0)
		start := r.now()
		outdate()
		load := r.outrunReplica(p, cell{replicated, replicated.keys - 1})
		return func() {
			load()
			r.provoke(r.peerOf(p)) // a new journal begins, with entries of its own
			r.hold(unheard, p.id, start, 0)
			heal()
		}
	}
	return func() {}
}

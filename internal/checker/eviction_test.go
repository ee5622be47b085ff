package checker

import (
	"context"
	"strconv"
	"time"
)

const (
	evictedRecords    faultKind = "evicted records"
	evictedLeases     faultKind = "evicted leases"
	evictedLagNotes   faultKind = "evicted lag notes"
	evictedGeneration faultKind = "evicted generations"
	evictedLedger     faultKind = "evicted ledger"
	evictedRoster     faultKind = "evicted roster"
	evictedIndex      faultKind = "evicted index of the roster"
	evictedFilter     faultKind = "evicted filter"
	evictedHotKeys    faultKind = "evicted hot keys"
	evictedMarks      faultKind = "evicted marks"
	evictedSince      faultKind = "evicted start of data"
)

var evictionFaults = []faultKind{
	evictedRecords, evictedLeases, evictedLagNotes, evictedGeneration, evictedLedger,
	evictedRoster, evictedIndex, evictedFilter, evictedHotKeys, evictedMarks, evictedSince,
}

const rosterKey = "levee:roster:{levee:ledger:model}"

// evictable names the keys of each kind, as docs/formats.md gives them. Redis evicts
// whole keys, so a lease or a note of lag goes with the record that has the field.
var evictable = map[faultKind]struct{ pattern, field string }{
	evictedRecords:    {"levee:record:*", ""},
	evictedLeases:     {"levee:record:*", "lease"},
	evictedLagNotes:   {"levee:record:" + replicated.name + ":*", "lag"},
	evictedGeneration: {"levee:generation:*", ""},
	evictedLedger:     {"levee:ledger:*", ""},
	evictedRoster:     {rosterKey, ""},
	evictedIndex:      {rosterKey + ":due", ""},
	evictedFilter:     {"levee:filter:*", ""},
	evictedHotKeys:    {"levee:hot:*", ""},
	evictedMarks:      {"levee:mark:*", ""},
	evictedSince:      {"levee:since:*", ""},
}

// evictScript removes the keys in one step, and returns their names.
const evictScript = `
local gone = {}
for _, key in ipairs(redis.call('KEYS', ARGV[1])) do
  if ARGV[2] == '' or redis.call('HEXISTS', key, ARGV[2]) == 1 then
    redis.call('DEL', key)
    gone[#gone + 1] = key
  end
end
return gone`

func recordKey(at cell) string { return "levee:record:" + at.cache.name + ":" + strconv.Itoa(at.key) }

func generationKey(s *setup) string { return "levee:generation:" + s.name }

// evict removes every key of a kind. It tries until there is one, so that the fault is
// real, except for the hot keys, which can take ten seconds to be posted.
func (r *run) evict(kind faultKind, p *process) error {
	keys := evictable[kind]
	for limit := r.now() + patience; r.now() < limit; time.Sleep(max(20*ms, r.pace.period)) {
		after := r.prepareEviction(kind, p)
		start := r.now()
		gone, err := r.redis.Client().Eval(context.Background(), evictScript, nil, keys.pattern, keys.field).StringSlice()
		if len(gone) > 0 || kind == evictedHotKeys {
			r.note(fault{span: span{start, r.now()}, kind: kind, evicted: gone})
			limit = 0
		}
		if after(); err != nil {
			return err
		}
	}
	return nil // if nothing was evicted, the run is found to lack this kind
}

// prepareEviction makes the keys that last only for a moment, and returns what shows their loss.
func (r *run) prepareEviction(kind faultKind, p *process) (after func()) {
	switch kind {
	case evictedLeases:
		r.setMood(mood{stall: 100 * ms})
		at := cell{setups[0], setups[0].keys - 1}
		r.invalidate(p, at.cache, at.key)
		r.answered(p, at, 20*ms)
		return func() { r.setMood(mood{}) }
	case evictedLagNotes:
		at := cell{replicated, replicated.keys - 1}
		r.invalidate(p, at.cache, at.key)
		return func() { r.answered(p, at, time.Second) }
	}
	return func() {}
}

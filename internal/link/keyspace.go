package link

// One address can have several shards behind it. This file finds out whether it does,
// and where they are.

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/slot"
)

var (
	findKeyScript = pipe.NewScript(`return redis.call('EXISTS', KEYS[2])`)
	hasKeyScript  = pipe.NewScript(`return redis.call('EXISTS', KEYS[1])`)
	runIDScript   = pipe.NewScript(`return runID() or ''`)
)

const (
	// surveyEvery finds the shards that a service adds without breaking a connection.
	surveyEvery = time.Minute

	// keyspaceTests is how many scripts must agree. Behind a proxy with two shards, all of
	// them reach the right one by chance once in 65,536 set-ups.
	keyspaceTests = 16

	// surveyedTags is how many hash tags are asked for their server. If servers do not say
	// who they are, blindMarks of those tags get a mark each.
	surveyedTags = 256
	blindMarks   = 32
)

// spreadTags has one hash tag in each equal part of a Cluster's slots, by which most
// services divide their keys. To the others they are as good as random.
var spreadTags = sync.OnceValue(func() (tags [surveyedTags]int) {
	for tag, left := 1, len(tags); left > 0; tag++ {
		if part := slot.Of(strconv.Itoa(tag)) * len(tags) / slot.Count; tags[part] == 0 {
			tags[part] = tag
			left--
		}
	}
	return tags
})

// forgetKeyspace comes after a break, when another server may be at the address.
func (l *Link) forgetKeyspace(shard *pipe.Shard) {
	shard.SetMerging(false)
	l.writer.OneKeyspace.Store(false)
	l.surveyedAt = 0
}

// survey finds out what is behind the address, after each break and now and then.
func (l *Link) survey() {
	now, shard := clock.Now(), l.pipe.Shard(l.names.Mark(0))
	if l.pipe.IsCluster() || !shard.Up() || now.Sub(l.surveyedAt) < surveyEvery {
		return
	}
	one, known := l.testKeyspace()
	if !known {
		return
	}
	shard.SetMerging(one)
	if wasOne := l.writer.OneKeyspace.Swap(one); wasOne && !one {
		for _, t := range l.allTopics() {
			t.repeat(l.surveyedAt) // they may have emptied records on the wrong shard
		}
	}
	if one {
		l.setHidden(nil)
	} else if !l.findHiddenShards() {
		return
	}
	l.surveyedAt = now
}

// testKeyspace reports whether one script may work on any keys.
//
// Some services refuse a script whose keys are apart. Some proxies run it on the shard of
// its first key, where it would leave records that no write removes. So scripts with
// different first keys are each asked for our mark, and all must find it.
func (l *Link) testKeyspace() (one, known bool) {
	mark := l.names.Mark(0) // without a Cluster, the address has this mark
	calls := make([]*pipe.Call, keyspaceTests)
	for i := range calls {
		calls[i] = findKeyScript.CallKeys([]string{l.names.Mark(1 + i), mark}).Urgent()
	}
	control := hasKeyScript.Call(mark).Urgent() // fails if the mark is evicted or the server gone
	l.pipe.Send(append(calls, control)...)
	found := func(call *pipe.Call) bool {
		n, _ := call.Result() // a refusal is an answer too
		return n == int64(1)
	}
	one = true
	for _, call := range calls {
		one = found(call) && one
	}
	return one, one || found(control)
}

// findHiddenShards gives a mark to each shard but that of the address's own mark, as each
// can lose writes alone. It reports false if it has to be tried again.
func (l *Link) findHiddenShards() bool {
	tags := spreadTags()
	calls := make([]*pipe.Call, len(tags))
	for i, tag := range tags {
		calls[i] = runIDScript.Call(l.names.Mark(tag)).Urgent()
	}
	l.pipe.Send(calls...)

	var hidden []*mark
	seen := map[string]bool{l.markOf(0).server.runID: true}
	for i, call := range calls {
		result, _ := call.Result() // a shard that fails is watched blindly
		runID, _ := result.(string)
		if runID == "" && i%(surveyedTags/blindMarks) == 0 || runID != "" && !seen[runID] {
			hidden = append(hidden, l.markOf(tags[i]))
		}
		seen[runID] = true
	}
	if !l.pipe.AllUp() {
		return false
	}
	// A mark that is no longer needed stays until it has shown that nothing was lost.
	for _, m := range l.hidden {
		if m.serverMayHaveChanged && !slices.Contains(hidden, m) {
			hidden = append(hidden, m)
		}
	}
	l.setHidden(hidden)
	return true
}

// setHidden forgets the marks that go out of use. Their keys expire, which would look like
// a loss if they came into use again.
func (l *Link) setHidden(hidden []*mark) {
	for _, m := range l.hidden {
		if !slices.Contains(hidden, m) {
			delete(l.marks, m.tag)
		}
	}
	l.hidden = hidden
}

package link

import "github.com/levee/levee/internal/pipe"

var findKeyScript = pipe.NewScript(`return redis.call('EXISTS', KEYS[2])`)

// keyspaceTests is how many scripts must agree. Behind a proxy with two shards, all of
// them reach the right one by chance once in 65,536 set-ups.
const keyspaceTests = 16

// testKeyspace finds out whether one script may work on any keys, after each break.
//
// One address can have several shards behind it. Some such services refuse a script
// whose keys are apart. Some proxies run it on the shard of its first key, where it
// would leave records that no write removes. So scripts with different first keys are
// each asked for our mark, and all must find it.
func (l *Link) testKeyspace() {
	const tag = 0 // without a Cluster, the one shard has this mark
	shard := l.pipe.Shard(l.names.Mark(tag))
	if l.keyspaceTested || l.pipe.IsCluster() || !shard.Up() {
		return
	}
	calls := make([]*pipe.Call, keyspaceTests)
	for i := range calls {
		calls[i] = findKeyScript.CallKeys([]string{l.names.Mark(tag + 1 + i), l.names.Mark(tag)}).Urgent()
	}
	l.pipe.Send(calls...)
	found := 0
	for _, call := range calls {
		if n, _ := call.Result(); n == int64(1) { // a refusal is an answer too
			found++
		}
	}
	l.keyspaceTested = true // if the shard has failed instead, its repair clears this
	shard.SetMerging(found == keyspaceTests)
}

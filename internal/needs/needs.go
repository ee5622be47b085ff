// Package needs lists what levee needs of a Redis and tries it. It words each lack as a
// [Problem], with a cause and a remedy.
//
// A Store makes a short [Trial] of each shard before it uses it. [Check] is the longer
// examination that a person asks for.
package needs

import (
	"fmt"
	"strings"

	"github.com/levee/levee/internal/pipe"
)

// A use is what levee calls a command for, worded as what is lost without it.
type use string

const (
	always  use = ""
	forever use = "a TTL of Forever does not hold"
	filters use = "no cache can have a Filter"
	budget  use = "FleetMaxLoads cannot be shared"
	tagging use = "tags cannot be used"
	hotKeys use = "WarmHot learns no keys"
	runID   use = "a restart or failover may go unnoticed, and so may shards behind one address"
	stalled use = "a process of format 1 that stalls for 10 s can miss a write"
	viewing use = "levee budget cannot show the processes"
	routing use = "the client learns less of the Cluster, and logs errors"
)

// A step is one call in a trial's script. Its arguments are Lua.
type step struct {
	command, args string
	use           use
}

// failure is a Lua expression that takes the step, and gives its error if it has one.
func (s step) failure() string {
	return "failure(redis.pcall(" + strings.TrimSuffix("'"+s.command+"', "+s.args, ", ") + "))"
}

// storeSteps call each command that levee's scripts need. They use one key, so that they
// can run while its Cluster slot migrates, and they leave nothing behind.
var storeSteps = []step{
	{"DEL", "key", always}, // a full server allows the rest after this
	{"TIME", "", always},
	{"PUBLISH", "channel, ''", always},

	{"SET", "key, 'x', 'EX', 60", always},
	{"GET", "key", always},
	{"EXISTS", "key", always},
	{"APPEND", "key, 'x'", filters},
	{"SETRANGE", "key, 0, 'x'", filters},
	{"SETBIT", "key, 0, 1", filters},
	{"GETRANGE", "key, 0, 0", filters},
	{"STRLEN", "key", filters},
	{"RENAME", "key, key", filters},
	{"UNLINK", "key", budget},
	{"DEL", "key", always},

	{"LPUSH", "key, 'x'", hotKeys},
	{"RPUSH", "key, 'x'", always},
	{"LSET", "key, 0, 'x'", always},
	{"LINDEX", "key, 0", always},
	{"LLEN", "key", always},
	{"LRANGE", "key, 0, 0", always},
	{"LTRIM", "key, 0, 0", hotKeys},
	{"LPOP", "key", always},
	{"DEL", "key", always},

	{"ZADD", "key, 0, 'x'", budget},
	{"ZRANK", "key, 'x'", budget},
	{"ZRANGEBYSCORE", "key, 0, 0", budget},
	{"ZREVRANGEBYSCORE", "key, 0, 0", budget},
	{"ZRANGE", "key, 0, 0", tagging},
	{"ZCARD", "key", tagging},
	{"ZREMRANGEBYRANK", "key, 1, 1", tagging},
	{"ZREM", "key, 'x'", budget},
	{"DEL", "key", always},

	{"HSET", "key, 'x', 0", always},
	{"HSETNX", "key, 'y', 0", always},
	{"HGET", "key, 'x'", always},
	{"HMGET", "key, 'x'", always},
	{"HKEYS", "key", always},
	{"HDEL", "key, 'y'", always},
	{"HINCRBY", "key, 'x', 1", budget},
	{"HEXISTS", "key, 'x'", budget},
	{"HGETALL", "key", budget},
	{"HLEN", "key", budget},

	{"PTTL", "key", always},
	{"PERSIST", "key", forever},
	// Any one of these removes the key, if DEL is refused.
	{"EXPIRE", "key, 0", always},
	{"PEXPIRE", "key, 0", always},
	{"PEXPIREAT", "key, 1", always},
}

// substitutes are the steps that will do if a command fails.
var substitutes = map[string]step{"TIME": {command: "PEXPIRETIME", args: "key"}}

// checkSteps are for Check alone. The code that uses these commands does without them,
// and says so itself where that matters.
var checkSteps = []step{
	{"INFO", "'server'", runID},
	{"PUBSUB", "'NUMSUB', channel", stalled},
	{"HSCAN", "key, 0", viewing},
}

// A course is a list of steps, and the script that takes them. The script answers with each
// step's error, or an empty text. Without a channel it does nothing.
type course struct {
	steps  []step
	script *pipe.Script
}

var storeCourse, checkCourse = newCourse(storeSteps), newCourse(checkSteps)

// newCourse writes out each call with its key in a variable, as levee's other scripts have
// it. A service that reads scripts before it runs them then judges this one like those.
func newCourse(steps []step) course {
	var lua strings.Builder
	lua.WriteString(`
local key, channel, errors = KEYS[1], ARGV[1], {}
if not channel then
  return errors
end
local function failure(reply)
  return type(reply) == 'table' and reply.err
end
`)
	for _, s := range steps {
		failure := s.failure()
		if substitute, ok := substitutes[s.command]; ok {
			failure += " and " + substitute.failure() + " and " + failure
		}
		fmt.Fprintf(&lua, "errors[#errors + 1] = %s or ''\n", failure)
	}
	return course{steps, pipe.NewScript(lua.String() + "return errors")}
}

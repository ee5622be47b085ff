package scratch

import (
	"crypto/sha1"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Limits are what a hosted service does not allow. Commands are named in lower case.
type Limits struct {
	// Unknown are the commands that a client gets an error for.
	Unknown []string
	// HangsUpOn are those that cost a client its connection.
	HangsUpOn []string
	// NotInScripts are those that fail when a script calls them.
	NotInScripts []string
	// LiteralKeys refuses a script whose source gives a command a key other than as KEYS[…].
	LiteralKeys bool
}

// keyless are the commands whose first argument, if they have one, is not a key.
var keyless = strings.Fields(`acl auth client command config dbsize echo hello info ping psubscribe
	publish pubsub quit role scan script select subscribe time unsubscribe`)

func firstKey(words []string) string {
	switch name := words[0]; {
	case isScript(words) && words[2] != "0" && len(words) > 3:
		return words[3]
	case isScript(words) || len(words) == 1 || slices.Contains(keyless, name):
		return ""
	}
	return words[1]
}

func isScript(words []string) bool {
	return len(words) > 2 && (words[0] == "eval" || words[0] == "evalsha")
}

// apply holds a command to the limits. It returns the error to answer with, if any, and
// may put another script in the command's place.
func (h *Hosted) apply(words []string) (refusal string) {
	switch name := words[0]; {
	case name == "cluster":
		return "ERR This instance has cluster support disabled"
	case slices.Contains(h.limits.Unknown, name):
		return fmt.Sprintf("ERR unknown command '%s'", name)
	case !isScript(words) || !h.limits.LiteralKeys && len(h.limits.NotInScripts) == 0:
	case name == "evalsha":
		sha, known := h.scripts.Load(words[1])
		if !known {
			return "NOSCRIPT No matching script"
		}
		words[1] = sha.(string)
	case h.limits.LiteralKeys && !hasLiteralKeys(words[1]):
		return "ERR bad lua script for redis cluster, all the keys that the script uses should be passed using the KEYS array"
	default:
		limited := fmt.Sprintf(limitingLua, strings.Join(h.limits.NotInScripts, " ")) + words[1]
		h.scripts.Store(shaOf(words[1]), shaOf(limited))
		words[1] = limited
	}
	return ""
}

// limitingLua goes before a script, and hides the table redis behind one that refuses some commands.
const limitingLua = `
local function limited(call, refuse)
  return function(name, ...)
    if string.find(' %s ', ' ' .. string.lower(name) .. ' ', 1, true) then
      return refuse({err = 'ERR This Redis command is not allowed from script'})
    end
    return call(name, ...)
  end
end
local redis = setmetatable({
  call = limited(redis.call, error),
  pcall = limited(redis.pcall, function(reply) return reply end),
}, {__index = redis})
`

var luaCall = regexp.MustCompile(`redis\.p?call\(\s*['"](\w+)['"]\s*,\s*(KEYS\[)?`)

func hasLiteralKeys(source string) bool {
	return !slices.ContainsFunc(luaCall.FindAllStringSubmatch(source, -1), func(call []string) bool {
		return call[2] == "" && !slices.Contains(keyless, strings.ToLower(call[1]))
	})
}

func shaOf(source string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(source))) }

-- Put before every script of this package. Each key is a record, a hash:
--   h:<version>  header: "1 generation fresh keep ..."
--   v:<version>  the encoded value
--   lease        "token generation deadline"
--   waited       present once someone waits for the lease's holder
--   lag          until when a replica may not have the last write
-- Times are this server's, in microseconds.
local NEVER = 9000000000000000

-- The body of a batch script. It calls fn with each key and that key's arguments,
-- which follow the shared ones. One key's error must not fail the others.
local function eachKey(now, sharedArgs, argsPerKey, fn)
  local replies = {now}
  for i = 1, #KEYS do
    local before = sharedArgs + (i - 1) * argsPerKey
    local ok, reply = pcall(fn, KEYS[i], unpack(ARGV, before + 1, before + argsPerKey))
    if not ok then
      reply = {'error', type(reply) == 'table' and reply.err or tostring(reply)}
    end
    replies[i + 1] = reply
  end
  return replies
end

-- A header's generation, fresh and keep; nothing if it cannot be read.
local function times(header)
  local generation, fresh, keep = string.match(header or '', '^1 (%d+) (%d+) (%d+) ')
  if generation then
    return tonumber(generation), tonumber(fresh), tonumber(keep)
  end
end

-- Whether a record's lease belongs to holder, which is "token generation".
local function holds(lease, holder)
  return lease and string.sub(lease, 1, #holder + 1) == holder .. ' '
end

-- Makes the record last at least ms more, where left is its PTTL. One with no expiry
-- is left so, because it holds a value that is kept forever.
local function outlast(key, ms, left)
  if left >= 0 and left < ms then
    redis.call('PEXPIRE', key, int(ms))
  end
end


-- Put before every script of this package. KEYS[1] is the record, a hash:
--   h:<version>  header: "1 generation fresh keep ..."
--   v:<version>  the encoded value
--   lease        "token generation deadline"
--   waited       present once someone waits for the lease's holder
--   lag          until when a replica may not have the last write
-- Times are this server's, in microseconds. Every script returns a list.
local key, NEVER = KEYS[1], 9000000000000000

-- A header's generation, fresh and keep; nothing if it cannot be read.
local function times(header)
  local generation, fresh, keep = string.match(header or '', '^1 (%d+) (%d+) (%d+) ')
  if generation then
    return tonumber(generation), tonumber(fresh), tonumber(keep)
  end
end

local function holds(lease, token)
  return lease and string.sub(lease, 1, #token + 1) == token .. ' '
end

-- Makes the record last at least ms more. One with no expiry is left so, unless
-- it is new: it holds a value that is kept forever.
local function outlast(ms, left)
  if left == -2 or (left >= 0 and left < ms) then
    redis.call('PEXPIRE', key, ms)
  end
end

-- Makes the record expire with the longest-lived of its values, one of which
-- is kept until `latest`, and drops the values of other versions that are over.
local function expire(own, latest, now)
  for _, field in ipairs(redis.call('HKEYS', key)) do
    if field ~= own and string.sub(field, 1, 2) == 'h:' then
      local _, _, keep = times(redis.call('HGET', key, field))
      if keep and keep > now then
        latest = math.max(latest, keep)
      else
        redis.call('HDEL', key, field, 'v' .. string.sub(field, 2))
      end
    end
  end
  if latest >= NEVER then
    redis.call('PERSIST', key)
  else
    redis.call('PEXPIREAT', key, int(math.ceil(latest / 1000)))
  end
end


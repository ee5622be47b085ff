-- A batch script. For each key it stores a value and ends the lease.
-- This is the fence: a write removes the lease, so a load begun before it stores nothing.
local headerField, valueField, channel = ARGV[1], ARGV[2], ARGV[3]
local message, idStart = ARGV[4], tonumber(ARGV[5])
local now = time()

-- Makes the record expire with the longest-lived of its values, one of which is kept
-- until `latest`, and drops the values of other versions that are over.
local function expire(key, latest)
  for _, field in ipairs(redis.call('HKEYS', key)) do
    if field ~= headerField and string.sub(field, 1, 2) == 'h:' then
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

-- A full server refuses a script only at its first write. So the value is written
-- before the lease is removed, and after one refusal no other value is tried.
local refusal

-- expiry is given if the lease made the record, which then holds no other version.
return eachKey(now, 5, 4, function(key, holder, header, value, expiry)
  local fields = redis.call('HMGET', key, 'lease', 'waited', 'lag')
  if not holds(fields[1], holder) then
    return 0
  end
  if not refusal then
    local stored = redis.pcall('HSET', key, headerField, header, valueField, value)
    if type(stored) ~= 'number' then
      refusal = stored and stored.err or 'ERR the value was not stored'
    end
  end
  redis.call('HDEL', key, 'lease', 'waited')
  if not refusal and expiry ~= '' then
    redis.call('PEXPIREAT', key, expiry)
  elseif not refusal then
    local _, _, keep = times(header)
    expire(key, math.max(keep, tonumber(fields[3] or '0') or 0))
  end
  if fields[2] then
    redis.call('PUBLISH', channel, message .. string.sub(key, idStart))
  end
  return refusal and {'error', refusal} or 1
end)

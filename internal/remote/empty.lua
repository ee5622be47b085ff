-- Invalidates a key in every version. With a holder it takes the lease too, for the fill
-- that completes a Set. With lagMs it leaves a note for loads that read a replica.
local function emptyRecord(key, now, holder, leaseMs, lagMs)
  if holder == '' and lagMs == 0 then
    redis.call('DEL', key)
    return
  end

  -- The record is emptied field by field, as a script may not make a key again that it has
  -- deleted from a slot that is migrating. The first write is one that a full server allows.
  local ms = int(math.max(holder ~= '' and leaseMs or 0, lagMs))
  redis.call('PEXPIRE', key, ms)
  local old = redis.pcall('HKEYS', key)
  if not old or old.err then -- not a hash
    redis.call('DEL', key)
    old = {}
  end
  if lagMs > 0 then
    redis.call('HSET', key, 'lag', int(now + lagMs * 1000))
  end
  if holder ~= '' then
    redis.call('HSET', key, 'lease', holder .. ' ' .. int(now + leaseMs * 1000))
  end
  for _, field in ipairs(old) do
    if not (field == 'lag' and lagMs > 0 or field == 'lease' and holder ~= '') then
      redis.call('HDEL', key, field)
    end
  end
  redis.call('PEXPIRE', key, ms)
end


-- Ends a lease and stores a value. With no header it removes the version's value
-- instead, and with no field names it leaves that too.
-- This is the fence: a write removes the token, so a load begun before it stores nothing.
local token, channel, message = ARGV[1], ARGV[2], ARGV[3]
local headerField, header, valueField, value = ARGV[4], ARGV[5], ARGV[6], ARGV[7]
local granted, expiry = ARGV[8], ARGV[9] -- expiry is given if the lease made the record

local r = redis.call('HMGET', key, 'lease', 'waited', 'lag')
if not holds(r[1], token) then
  return {0}
end

-- A full server refuses a script only at its first write, so the value goes
-- first. The lease is given up either way.
local stored = header ~= '' and redis.pcall('HSET', key, headerField, header, valueField, value)
if header == '' then
  redis.call('HDEL', key, 'lease', 'waited', headerField, valueField)
else
  redis.call('HDEL', key, 'lease', 'waited')
end
if type(stored) == 'number' and expiry then
  redis.call('PEXPIREAT', key, expiry)
elseif type(stored) == 'number' then
  local _, _, keep = times(header)
  expire(headerField, math.max(keep, tonumber(r[3] or '0') or 0), tonumber(granted))
end
if r[2] then
  redis.call('PUBLISH', channel, message)
end
if header ~= '' and type(stored) ~= 'number' then
  return stored or redis.error_reply('ERR the value was not stored')
end
return {1}

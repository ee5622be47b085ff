-- Returns a fresh value, or else grants the lease, or else signs up to hear from
-- its holder. With an empty token it grants nothing and only looks.
local headerField, valueField, seen, token = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local generation, ms = ARGV[5], tonumber(ARGV[6])
local now, left, r = time(), redis.call('PTTL', key), {}

if left ~= -2 then
  r = redis.pcall('HMGET', key, headerField, 'lease', 'lag')
  if not r or r.err then -- not a hash: repair it
    redis.call('DEL', key)
    left, r = -2, {}
  end
end

-- The caller has seen one header already and found it wanting: it is due for a
-- refresh, or its value does not decode.
if r[1] and r[1] ~= seen then
  local written, fresh = times(r[1])
  if written and written >= tonumber(generation) and fresh > now then
    return {'value', now, r[1], redis.call('HGET', key, valueField) or ''}
  end
end

-- A lease of an earlier generation protects a load that nobody wants.
if r[2] then
  local leased, deadline = string.match(r[2], ' (%d+) (%d+)$')
  if leased and tonumber(leased) >= tonumber(generation) and tonumber(deadline) > now then
    redis.call('HSET', key, 'waited', '1')
    return {'held', now, tonumber(deadline)}
  end
end

if token == '' then
  return {'free', now}
end
redis.call('HSET', key, 'lease', token .. ' ' .. generation .. ' ' .. int(now + ms * 1000))
if left == -2 then
  redis.call('PEXPIRE', key, ARGV[6])
  return {'new', now}
end
outlast(ms, left)
return {'won', now, tonumber(r[3] or '0') or 0}

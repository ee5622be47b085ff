-- Returns a fresh value, or else grants the lease, or else signs up to hear from
-- its holder. With an empty token it grants nothing and only looks.
local headerField, valueField, seen, token = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local generation, ms = tonumber(ARGV[5]), tonumber(ARGV[6])
local now = time()

local r = redis.pcall('HMGET', key, headerField, 'lease', 'lag')
if not r or r.err then -- not a hash: repair it
  redis.call('DEL', key)
  r = {}
end

-- The caller has seen one header already and found it wanting: it is due for a
-- refresh, or its value does not decode.
local written, fresh = times(r[1])
if written and written >= generation and fresh > now and r[1] ~= seen then
  return {'value', now, r[1], redis.call('HGET', key, valueField) or ''}
end

-- A lease of an earlier generation protects a load that nobody wants.
local leased, deadline = string.match(r[2] or '', ' (%d+) (%d+)$')
if leased and tonumber(leased) >= generation and tonumber(deadline) > now then
  redis.call('HSET', key, 'waited', '1')
  return {'held', now, tonumber(deadline)}
end

if token == '' then
  return {'free', now}
end
local left = redis.call('PTTL', key)
redis.call('HSET', key, 'lease', token .. ' ' .. ARGV[5] .. ' ' .. int(now + ms * 1000))
outlast(ms, left)
return {'won', now, tonumber(r[3] or '0') or 0}

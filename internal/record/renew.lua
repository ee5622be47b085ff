-- Extends a lease. It never creates one: a write may have taken it away.
local token, generation, ms = ARGV[1], ARGV[2], tonumber(ARGV[3])
if not holds(redis.call('HGET', key, 'lease'), token) then
  return {0}
end
redis.call('HSET', key, 'lease', token .. ' ' .. generation .. ' ' .. int(time() + ms * 1000))
outlast(ms, redis.call('PTTL', key))
return {1}

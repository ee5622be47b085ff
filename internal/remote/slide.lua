-- Gives a value later times, if it is still the fill that the caller read.
local key = KEYS[1]
local headerField, old, new = ARGV[1], ARGV[2], ARGV[3]
if redis.call('HGET', key, headerField) ~= old then
  return {0}
end
redis.call('HSET', key, headerField, new)
local _, _, keep = times(new)
if keep >= NEVER then
  redis.call('PERSIST', key)
else
  outlast(key, math.ceil((keep - time()) / 1000), redis.call('PTTL', key))
end
return {1}

-- Gives each id a new number, in order, and returns {the first}. Past the limit on
-- their count, the oldest ids give way to the floor.
local limit, FIRST_ID, MAX_TRIMMED = tonumber(ARGV[2]), 3, 4096

local number, scored = math.max(last + 1, now), {}
for i = FIRST_ID, #ARGV do
  scored[#scored + 1] = int(number + i - FIRST_ID)
  scored[#scored + 1] = ARGV[i]
end
redis.call('ZADD', log, unpack(scored))

local excess = math.min(redis.call('ZCARD', log) - 1 - limit, MAX_TRIMMED)
if excess > 0 then
  floor = scoreAt(int(excess))
  redis.call('ZREMRANGEBYRANK', log, '1', int(excess))
  redis.call('ZADD', log, int(floor), 'floor')
end
return {number}

-- Put before both scripts of this package. KEYS[1] is the log: a sorted set of the ids of
-- invalidated tags, each with the number of its last invalidation. Its first member is
-- 'floor', and any invalidation up to that number may have been forgotten.
--
-- A number is at least this server's time in microseconds. So none is given out twice, even
-- after the log has been lost or has gone back to a snapshot.
local log, known = KEYS[1], tonumber(ARGV[1]) -- known is the highest number that the caller has seen
local LOG_SECONDS = '2592000'
local now = time()

local function scoreAt(rank)
  local found = redis.pcall('ZRANGE', log, rank, rank, 'WITHSCORES')
  return found and tonumber(found[2] or ''), found and found[1]
end

redis.call('EXPIRE', log, LOG_SECONDS) -- a full server allows the rest after this
local floor, first = scoreAt('0')
local last = scoreAt('-1')

-- The log starts anew if it is missing or damaged. So it does if it has gone back on a server whose
-- clock is behind, where a new invalidation would look older than the records that it is for.
if first ~= 'floor' or last < known and now <= known then
  floor = math.max(now, known + 1)
  last = floor
  redis.call('DEL', log)
  redis.call('ZADD', log, int(floor), 'floor')
  redis.call('EXPIRE', log, LOG_SECONDS)
end


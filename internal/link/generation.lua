-- Reads a cache's generation, puts it back if it was lost, and raises it if asked.
-- A raise goes to at least the server's time, so that no number is used twice
-- even after a restore. Returns it, and how long ago it was last raised on purpose.
local known, raise, channel, message = tonumber(ARGV[1]), ARGV[2] == '1', ARGV[3], ARGV[4]

local now = time()
local stored = redis.pcall('GET', KEYS[1])
local found, raised = string.match(type(stored) == 'string' and stored or '', '^1 (%d+) (%d+)$')
found, raised = tonumber(found or '0'), tonumber(raised or '0')

local generation = math.max(found, known)
if raise or generation == 0 then -- nobody knows what a missing one was
  generation = math.max(generation + 1, now)
end
if raise then
  raised = now
end

local month = 30 * 24 * 3600
if generation == found then
  redis.call('EXPIRE', KEYS[1], month)
else
  redis.call('DEL', KEYS[1]) -- a full server allows a SET after this
  redis.call('SET', KEYS[1], '1 ' .. int(generation) .. ' ' .. int(raised), 'EX', month)
  redis.call('PUBLISH', channel, message .. int(generation))
end
return {generation, now, raised}

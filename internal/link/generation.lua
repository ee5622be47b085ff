-- Reads a cache's generation, repairs it, and raises it if asked. known is the caller's, and
-- knownRaised when that was raised. sure says that the caller has missed no raise.
--
-- A new generation is at least the server's time, so that no number is used twice even after a
-- restore. Returns {generation, now, when it was raised or 0, the kind of entry that is due or ''}.
--
-- A caller that finds a lower generation than it knows puts its own back, and announces it as
-- raised. If the key is lost, only one that is sure puts its own back. Any other starts a new one.
local known, knownRaised, sure, raise = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3] == '1', ARGV[4] == '1'

local now = time()
local stored = redis.pcall('GET', KEYS[1])
local found, raised = string.match(type(stored) == 'string' and stored or '', '^1 (%d+) (%d+)$')
found, raised = tonumber(found or '0'), tonumber(raised or '0')

local generation, news = math.max(found, known), ''
if raise then
  generation, raised = math.max(generation + 1, now), now
elseif found == 0 and known > 0 and sure then
  raised = knownRaised
elseif found == 0 then
  -- The lost one may have been higher than any that is still known, so no record can be trusted.
  generation, news = math.max(known + 1, now), 'n'
elseif found < known then
  -- The server has gone back, and others may have read old records since.
  raised, news = math.max(raised, knownRaised, 1), 'g'
end

local month = 30 * 24 * 3600
redis.call('EXPIRE', KEYS[1], month) -- a full server allows a SET after this
if generation ~= found then
  redis.call('SET', KEYS[1], '1 ' .. int(generation) .. ' ' .. int(raised), 'EX', month)
end
return {generation, now, raised, news}

-- Keeps the key that says on which server levee's data on this shard began, and when. Its expiry
-- is the sign of a process of format 1. known is the run_id that the caller last saw here.
-- Returns {now, that server, that time, milliseconds since the last such sign or -1}.
local since, known, events = KEYS[1], ARGV[1], ARGV[2]
local DAY_MS = 24 * 3600 * 1000

local now, left = time(), redis.call('PTTL', since)
local first, began = string.match(redis.call('GET', since) or '', '^1 (%x*) (%d+)$')
if not first then
  first, began = runID() or '', now
  left = first ~= '' and first == known and MONTH_MS or -1 -- if it was evicted, a sign may have gone with it
  redis.call('PEXPIRE', since, int(MONTH_MS)) -- a full server allows a SET after this
  redis.call('SET', since, '1 ' .. first .. ' ' .. int(now), 'PX', int(MONTH_MS))
end

local age = sinceFormat1(left)
if format1Subscribes(events) then
  age = 0
  redis.call('PEXPIRE', since, int(MONTH_MS))
elseif not age or age > DAY_MS then
  redis.call('PEXPIRE', since, int(2 * MONTH_MS))
end
return {now, first, tonumber(began), age or -1}

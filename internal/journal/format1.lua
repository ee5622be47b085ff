-- A process of format 1 has no journal, and hears of a write only by a message for each
-- key. Those are sent while one may be there, which shows in two ways.
--
-- Each of its heartbeats, and so one before it subscribes, gives the key `since` a month
-- to live. Later processes give it two. So the key's expiry says when the last such
-- heartbeat was.
-- It counts as a sign for 10 s, and later processes leave the expiry alone for a day.
local MONTH_MS, FORMAT1_PRESENT_MS = 30 * 24 * 3600 * 1000, 10000

-- The milliseconds since that heartbeat, if there has been one. left is the PTTL of `since`.
local function sinceFormat1(left)
  return left >= 0 and left <= MONTH_MS and MONTH_MS - left or nil
end

-- It also subscribes to the channel of events and not to that of the journals, which shows
-- even while it is stalled. A server counts only its own subscribers, and may refuse to.
local function format1Subscribes(channel)
  local counts = redis.pcall('PUBSUB', 'NUMSUB', channel, channel .. ':journal')
  return type(counts) == 'table' and counts[4] ~= nil and counts[2] > counts[4]
end

-- Whether either sign is there. If `since` has been evicted, one may have gone with it.
local function format1MayBeThere(since, channel)
  local left = redis.call('PTTL', since)
  local age = sinceFormat1(left)
  return left == -2 or (age and age < FORMAT1_PRESENT_MS) or format1Subscribes(channel)
end


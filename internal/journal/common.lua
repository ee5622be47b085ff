-- Put before every script of this package. KEYS[1] is a journal: a list of entries, oldest
-- first, and then its head, "3 number stamp bytes held busy began confirms":
--   number    that of the last entry, and its stamp
--   bytes     the size of the entries. The oldest go when it passes 4 MiB
--   held      how many of the last entries have yet to be published
--   busy      until when the deliveries so far use up the server's time for them
--   began     when the journal was made
--   confirms  " bucket=time" for each bucket of caches in which a load has asked for every entry,
--             and " successor=time" once a process has said that it knew an earlier journal
-- Times are this server's, in microseconds. Turning numbers into text and back is much of what
-- a write costs, so the head's fields are texts, and the last two stay together as `rest`.
local journal, events, header = KEYS[1], ARGV[1], ARGV[2]
local JOURNAL_SECONDS = '2592000'

-- A delivery costs the server about 10 µs for each subscriber, however many entries it
-- has. Pausing for four times that keeps deliveries to a quarter of the server's time, in
-- a fleet of any size. A few may follow each other at once, so a lone write never waits.
local PAUSE_PER_SUBSCRIBER, MAX_PAUSE, BURST = 40, 250000, 25000

local function headText(number, stamp, bytes, held, busy, rest)
  return '3 ' .. number .. ' ' .. stamp .. ' ' .. bytes .. ' ' .. held .. ' ' .. busy .. ' ' .. rest
end

-- Returns the fields of the head. A journal that is missing or damaged starts anew.
local function openJournal(now)
  local text = redis.pcall('LINDEX', journal, '-1')
  local number, stamp, bytes, held, busy, rest =
    string.match(type(text) == 'string' and text or '', '^3 (%d+) (%d+) (%d+) (%d+) (%d+) (%d.*)')
  if number then
    return number, stamp, bytes, held, busy, rest
  end
  local began = int(now)
  redis.call('DEL', journal)
  redis.call('RPUSH', journal, headText('0', began, '0', '0', '0', began))
  redis.call('EXPIRE', journal, JOURNAL_SECONDS)
  return '0', began, '0', '0', '0', began
end

-- Publishes the entries that have been held back, and then latest, which is not in the list
-- yet. It returns the new value of busy. If it is too soon, it returns nil and the time to wait.
local function deliver(now, held, busy, latest)
  busy = tonumber(busy)
  local wait = busy - BURST - now
  if wait > MAX_PAUSE then -- the clock has been set back
    busy = now
  elseif wait > 0 then
    return nil, wait
  end
  if held ~= '0' then
    latest = table.concat(redis.call('LRANGE', journal, int(-1 - held), '-2')) .. latest
  end
  local subscribers = redis.call('PUBLISH', events .. ':journal', header .. latest)
  return int(math.max(busy, now) + math.min(subscribers * PAUSE_PER_SUBSCRIBER, MAX_PAUSE))
end


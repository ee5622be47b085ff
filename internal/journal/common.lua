-- Put before every script of this package. KEYS[1] is a journal: a list of entries, oldest
-- first, and then its head, "3 began number stamp bytes delivered busy confirms":
--   began      when the journal was made
--   number     that of the last entry, and its stamp
--   bytes      the size of the entries
--   delivered  the number of the last entry that has been published
--   busy       until when the deliveries so far use up the server's time for them
--   confirms   for each bucket of caches, when a load last asked for every entry
-- Times are this server's, in microseconds.
local journal, events, header = KEYS[1], ARGV[1], ARGV[2]
local BUCKETS, DIGITS = 16, 16

-- A delivery costs the server about 10 µs for each subscriber, however many entries it
-- has. Pausing for five times that keeps deliveries to a fifth of the server's time, in
-- a fleet of any size. A few may follow each other at once, so a lone write never waits.
local PAUSE_PER_SUBSCRIBER, MAX_PAUSE, BURST = 50, 250000, 25000

local function headText(h)
  return string.format('3 %.0f %.0f %.0f %.0f %.0f %.0f %s', h.began, h.number, h.stamp, h.bytes, h.delivered, h.busy, h.confirms)
end

-- Returns the head. A journal that is missing or damaged starts anew.
local function openJournal(now)
  redis.call('EXPIRE', journal, 30 * 24 * 3600) -- a full server allows the rest after this
  local text = redis.pcall('LINDEX', journal, -1)
  local began, number, stamp, bytes, delivered, busy, confirms =
    string.match(type(text) == 'string' and text or '', '^3 (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)$')
  if began then
    return {began = tonumber(began), number = tonumber(number), stamp = tonumber(stamp), bytes = tonumber(bytes),
      delivered = tonumber(delivered), busy = tonumber(busy), confirms = confirms}
  end
  local h = {began = now, number = 0, stamp = now, bytes = 0, delivered = 0, busy = 0, confirms = string.rep('0', BUCKETS * DIGITS)}
  redis.call('DEL', journal)
  redis.call('RPUSH', journal, headText(h))
  redis.call('EXPIRE', journal, 30 * 24 * 3600)
  return h
end

-- Where an entry is in the list, counted from its end.
local function indexOf(h, number)
  return int(number - h.number - 2)
end

-- How long the next delivery has to wait.
local function deliveryWait(h, now)
  local wait = h.busy - BURST - now
  if wait > MAX_PAUSE then -- the clock has been set back
    h.busy, wait = now, 0
  end
  return math.max(wait, 0)
end

-- Publishes the entries that have been held back, and then latest, which is not in the list yet.
local function deliver(h, now, latest)
  local held = ''
  if h.delivered < h.number then
    held = table.concat(redis.call('LRANGE', journal, indexOf(h, h.delivered + 1), -2))
  end
  local subscribers = redis.call('PUBLISH', events .. ':journal', header .. held .. latest)
  h.busy = math.max(h.busy, now) + math.min(subscribers * PAUSE_PER_SUBSCRIBER, MAX_PAUSE)
end


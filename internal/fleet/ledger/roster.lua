-- The roster: a head with the fleet's totals, an entry for each member, and indexes of
-- the entries. A report reads the head, its own entry and a bounded number of others,
-- so its cost does not depend on the size of the fleet.
-- It wakes only the members that must give something up, or are next in line.
-- Times are this server's, in milliseconds.

local releasedKey, rosterKey = KEYS[1], KEYS[2]
local index = {
  due = KEYS[3],   -- members, by when time alone next changes what they count for
  line = KEYS[4],  -- members that wait for permits, in the order in which they get them
  spare = KEYS[5], -- members that could give permits up, the likeliest first
  seats = KEYS[6], -- members, the largest seat first
  parts = KEYS[7], -- the parts of permits that are nobody's seat, the largest first
}
local request = cjson.decode(ARGV[1])
local channel, echoPrefix, message = ARGV[2], ARGV[3], ARGV[4]
local now = math.floor(time() / 1000)
local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil

-- The first three are also in terms.go, which explains them.
local TERM, FALLBACK, DEAD = 600, 1400, 8000
local LATE = 2000 -- a member that has been silent this long may have crashed
local GAP = 1500 -- if all have been silent this long, it is Redis that was away
local FREEZE_WHEN_NEW, FREEZE_AFTER_LOSS = 1500, 5000
local ROLL_CALL = 300 -- time for each linked member to hear of a new roster and report
local BATCH = 32 -- the most other members that one report looks at, for each purpose
local HOUR = 3600 * 1000

-- Each index holds one item with this score, so that only an evicted one is missing.
local LAST = '9000000000000000'

local head

local function first(key, n)
  return redis.call('ZRANGEBYSCORE', key, '-inf', '(' .. LAST, 'WITHSCORES', 'LIMIT', 0, n)
end

local function last(key, n)
  return redis.call('ZREVRANGEBYSCORE', key, '(' .. LAST, '-inf', 'WITHSCORES', 'LIMIT', 0, n)
end

-- Moves a member in an index from one score to another. Nil is for none.
local function reindex(key, id, was, score)
  if score and score ~= was then
    redis.call('ZADD', key, int(score), id)
  elseif was and not score then
    redis.call('ZREM', key, id)
  end
end

-- Asks a member to report now. Its id begins with that of its process.
local function wake(id)
  if id ~= request.id then
    redis.call('PUBLISH', echoPrefix .. string.match(id, '^[^.]*'), message)
  end
end

local function wakeAll()
  return redis.call('PUBLISH', channel, message)
end

local function readEntry(id)
  local text = redis.call('HGET', rosterKey, id)
  return text and cjson.decode(text) or nil
end

-- Replaces the roster with an empty one. The members still hold their seats and report
-- them, but until they have, nobody knows which permits are free. So it begins frozen.
local function startAnew(server)
  local old = head or {total = {}}
  local hadMembers = (old.total.members or 0) > 0
  redis.call('UNLINK', unpack(KEYS, 2))
  for _, key in pairs(index) do
    redis.call('ZADD', key, LAST, '.')
  end
  head = {
    format = 2, epoch = int(time()), server = server, began = now, seen = now, resumed = 0, touched = 0,
    frozenUntil = now + (hadMembers and FREEZE_AFTER_LOSS or FREEZE_WHEN_NEW),
    strictUntil = now + (hadMembers and DEAD or FREEZE_WHEN_NEW),
    rollCallUntil = now + ROLL_CALL,
    override = old.override, limits = {}, total = {},
    seats = {broken = 0, free = 0}, away = {broken = 0, free = 0}, late = {broken = 0, free = 0},
    released = {share = 0, members = 0, processes = 0, entries = 0},
  }
  -- A Cluster counts only the listeners of one node.
  if wakeAll() <= 1 and not request.cluster then
    head.rollCallUntil = now
  end
end

-- Reads the head, and starts anew if anything shows that the roster cannot be trusted:
-- a key is missing, another server has it, or that server's clock has been set back.
local function openRoster()
  redis.call('HDEL', rosterKey, '.none') -- after one write, a full server allows the rest
  local server = runID() or ''
  head = readEntry('.head')
  if not head or head.server ~= server or now < head.seen - TERM
      or redis.call('EXISTS', unpack(KEYS, 2)) < #KEYS - 1 then
    startAnew(server)
  end
  if now - head.seen > GAP then
    head.resumed = now
  end
  head.seen = now
end

local function saveRoster()
  local expiring = now - head.touched > HOUR
  if expiring then
    head.touched = now
  end
  redis.call('HSET', rosterKey, '.head', cjson.encode(head))
  for i = 2, expiring and #KEYS or 0 do
    redis.call('PEXPIRE', KEYS[i], 25 * HOUR)
  end
end

local function overrideInForce()
  local o = head.override
  return o and o.loads > 0 and now < o.ends and o.loads or nil
end

-- The lowest FleetMaxLoads of any member, or nil if there is no member.
local function lowestLimit()
  local lowest
  for limit in pairs(head.limits) do
    lowest = min(lowest or math.huge, tonumber(limit))
  end
  return lowest
end

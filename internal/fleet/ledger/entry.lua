-- What a member's entry counts for. It is a function of the entry and of the time, so
-- the totals can be kept by subtracting what it last counted for and adding what it does now.
--
-- The invariants are these two:
--   1. The seats, whole and in parts, fit the budget at every moment of the rota.
--   2. So do the permits that are held, with the seats of members that are away.
-- A seat or a grant grows only into what these sums leave free, and a member counts for
-- the larger of the old and the new until it reports that it has given the old one up.

local NO_PARTS = {0, 0}

-- A member whose grant has lapsed holds no more than its own seat, and waits for nothing.
local function hasLapsed(m)
  return m.at >= m.seen + TERM
end

-- A member is away if it may fall back on its seat before a loan made now would end.
local function isAway(m)
  return m.at >= m.fallback - TERM
end

local function isLate(m)
  return m.at >= m.seen + LATE
end

local function partsIf(m, test)
  return m and test(m) and m.parts or NO_PARTS
end

local function total(name)
  return head.total[name] or 0
end

local function addToTotals(m, sign)
  local totals = head.total
  local function add(name, n)
    if n ~= 0 then
      totals[name] = (totals[name] or 0) + sign * n
    end
  end
  local held = hasLapsed(m) and min(m.held, m.whole) or m.held
  local reclaimed = isAway(m) and max(m.whole - held, 0) or 0
  add('held', held)
  add('reclaimed', reclaimed)
  add('returning', isAway(m) and max(m.whole - m.grant, 0) or 0)
  add('whole', m.whole)
  if isLate(m) then
    add('heldByLate', held + reclaimed)
  end
  if m.max == 0 then
    return -- it is leaving
  end

  local count = (head.limits[m.limit] or 0) + sign
  head.limits[m.limit] = count > 0 and count or nil
  add('members', 1)
  add('max', min(m.max, tonumber(m.limit)))
  add(m.modestMax and 'modestMax' or 'greedyForSeats', m.modestMax and m.max or 1)
  if m.scan then
    add('scans', 1)
    add('scanning', held)
  end
  if m.want > 0 and not isLate(m) then
    add('busy', 1)
    add(m.modestWant and 'modestWant' or 'greedyForPermits', m.modestWant and m.want or 1)
  end
  if m.parts[1] > 0 and (m.far or hasLapsed(m)) then
    add('strays', 1)
  end
  if not hasLapsed(m) then
    add('short', m.short)
    add('waiting', min(m.short, 1))
    add('starving', m.held == 0 and min(m.short, 1) or 0)
    add('seatShort', m.seatShort)
  end
end

-- After a break in Redis, the silent get time to report before they are presumed dead.
local function deathOf(m)
  return max(m.seen + DEAD, head.resumed + FREEZE_AFTER_LOSS)
end

local function nextChange(m)
  local soonest = deathOf(m)
  local function consider(when, matters)
    if matters and when > now then
      soonest = min(soonest, when)
    end
  end
  consider(m.fallback - TERM, m.parts[1] > 0 or m.grant < m.whole)
  consider(m.seen + TERM, m.held > m.whole or m.short > 0 or m.seatShort > 0 or m.parts[1] > 0)
  consider(m.seen + LATE, true)
  return soonest
end

-- Those with no permit at all come first in the line.
local function lineScore(m)
  if m and m.short > 0 and not hasLapsed(m) then
    return m.waitingSince + (m.held > 0 and 4e15 or 0)
  end
end

local function seatScore(m)
  if m and m.whole > 0 then
    return -m.whole
  end
  return m and m.parts[1] > 0 and m.parts[1] or nil
end

-- Idle permits come before borrowed ones, as they can be given up at once.
local IDLE = 2 ^ 32
local function spareScore(m)
  if not m or isLate(m) then
    return nil
  elseif m.grant > m.want then
    return -IDLE - (m.grant - m.want)
  end
  return m.grant > m.whole and m.whole - m.grant or nil
end

local function copyOf(m)
  local copy = {}
  for name, value in pairs(m) do
    copy[name] = value
  end
  return copy
end

local function recountParts(old, new)
  exchangeParts('seats', old and old.parts or NO_PARTS, new and new.parts or NO_PARTS)
  exchangeParts('away', partsIf(old, isAway), partsIf(new, isAway))
  exchangeParts('late', partsIf(old, isLate), partsIf(new, isLate))
end

-- Counts one state of an entry in place of another. Either may be nil.
local function recount(old, new)
  if old then addToTotals(old, -1) end
  if new then addToTotals(new, 1) end
  recountParts(old, new)
end

-- Stores an entry in place of the one that was read. Either may be nil.
local function storeEntry(id, old, new)
  reindex(index.due, id, old and -1, new and nextChange(new))
  reindex(index.line, id, lineScore(old), lineScore(new))
  reindex(index.seats, id, seatScore(old), seatScore(new))
  -- Whoever wakes a member takes it out of this index, so its old score may be gone.
  reindex(index.spare, id, spareScore(old) and 1, spareScore(new))
  if new then
    redis.call('HSET', rosterKey, id, cjson.encode(new))
  else
    redis.call('HDEL', rosterKey, id)
  end
end

-- Brings up to date the entries that time has changed. It reports false if there were
-- more than one report may look at: the totals may then be too low to lend on.
local function sweep()
  local ids = redis.call('ZRANGEBYSCORE', index.due, '-inf', int(now), 'LIMIT', 0, BATCH + 1)
  for i = 1, min(#ids, BATCH) do
    local old, new = readEntry(ids[i]), nil
    if not old then
      startAnew(head.server) -- someone has deleted an entry, so the totals are wrong
      return true
    end
    if now < deathOf(old) then
      new = copyOf(old)
      new.at = now
    end
    recount(old, new)
    storeEntry(ids[i], old, new)
  end
  return #ids <= BATCH
end

-- The permits that members may be running now, or before a loan made now would end.
local function permitsInUse()
  return total('held') + total('reclaimed') + head.away.broken
end

-- The level of a max-min fair split for one more claimant: the modest get what they ask,
-- and the greedy share the rest. Each member is classed by the level at its own report,
-- so a few rounds of reports settle it, and no report has to look at the others.
local function fairLevel(pool, modestSum, greedy, others)
  return max((pool - modestSum) / (greedy + 1), pool / (others + 1))
end

-- Sharing the budget with processes that know only format 1.
--
-- All members of the roster together hold one share of the format-1 ledger, by that
-- ledger's rules, and divide it between them. With no such process it is the whole budget,
-- and the ledger has three fields. While there are some, the roster has an entry there for
-- each of its members, so that their even split stays even. The first entry holds the share.

local OURS = 'roster' -- begins the ids of our entries. The others' ids have no small letters

local function readReleased()
  local ledger = {others = {}, ours = {}, calm = 0, lastSeen = 0}
  local fields = redis.call('HGETALL', releasedKey)
  for i = 1, #fields, 2 do
    local id, value = fields[i], fields[i + 1]
    local seen, limit, want, held = string.match(value, '^1 %d+ (%d+) (%d+) (%d+) (%d+)')
    if id == '.calm' then
      ledger.calm = tonumber(value) or 0
    elseif id == '.server' then
      ledger.server = value
    elseif seen then
      ledger.lastSeen = max(ledger.lastSeen, tonumber(seen))
      table.insert(string.sub(id, 1, #OURS) == OURS and ledger.ours or ledger.others,
        {id = id, seen = tonumber(seen), limit = tonumber(limit), want = tonumber(want), held = tonumber(held)})
    end
  end
  return ledger
end

-- Until when format 1 lets no share grow, and presumes nobody dead. Those processes set it
-- when they see a break. Once we have written, they cannot see it, so we must set it for them.
local function calmUntil(ledger)
  local lost = #ledger.ours == 0 and head.released.entries > 0
  local changed = ledger.server ~= head.server
  if lost or ledger.lastSeen > 0 and (now - ledger.lastSeen > 3000 or changed and ledger.server) then
    return max(ledger.calm, now + FREEZE_AFTER_LOSS)
  end
  return max(ledger.calm, changed and now + FREEZE_WHEN_NEW or 0)
end

-- What the even split of format 1 gives to our entries together.
local function evenSplit(members, entries, want, limit)
  for i = 1, entries do
    table.insert(members, {id = OURS .. i, want = want, ours = true})
  end
  table.sort(members, function(a, b)
    if a.want ~= b.want then return a.want < b.want end
    return a.id < b.id
  end)
  local left, ours = limit, 0
  for i, m in ipairs(members) do
    local share = min(m.want, floor(left / (#members - i + 1)))
    left, ours = left - share, ours + (m.ours and share or 0)
  end
  return ours
end

local function writeReleased(ledger, entries, limit, want, held)
  for _, m in ipairs(ledger.ours) do
    if tonumber(string.sub(m.id, #OURS + 1)) > entries then
      redis.call('HDEL', releasedKey, m.id)
    end
  end
  local entry = '1 1 ' .. int(now) .. ' ' .. int(limit) .. ' ' .. int(want) .. ' '
  for i = 1, entries do
    redis.call('HSET', releasedKey, OURS .. i, entry .. (i == 1 and int(held) or '0'))
  end
  redis.call('HSET', releasedKey, '.calm', int(ledger.calm), '.server', head.server)
  redis.call('EXPIRE', releasedKey, 24 * 3600)
  if #ledger.others > 0 and entries ~= #ledger.ours then
    wakeAll()
  end
end

-- Our entry must be written often enough not to look silent, but not at each report. With
-- other processes in the ledger, reading them must take only a part of Redis's time.
local function canSkipReleased(ownLimit)
  local state = head.released
  if total('members') == 0 or ownLimit ~= state.ownLimit then
    return false
  elseif state.members > 0 then
    return now < state.at + 2 * state.members
  end
  return now < state.at + TERM and state.share == ownLimit and redis.call('HLEN', releasedKey) == 3
end

-- Updates head.released, whose `share` is what the roster may divide.
local function shareWithReleased(ownLimit)
  if canSkipReleased(ownLimit) then
    return
  end
  local state = head.released
  local ledger = readReleased()
  ledger.calm = calmUntil(ledger)
  local members, processes, limit, theirs, late = {}, 0, ownLimit, 0, false
  for _, m in ipairs(ledger.others) do
    if now - m.seen > DEAD and now >= ledger.calm then
      redis.call('HDEL', releasedKey, m.id)
    else
      theirs, late = theirs + m.held, late or now - m.seen > LATE
      if m.want > 0 then
        table.insert(members, m)
        limit = min(limit, m.limit)
        processes = processes + (string.sub(m.id, 1, 1) == '+' and 0 or 1)
      end
    end
  end

  local others, ours = #members, total('members')
  local inUse = max(permitsInUse(), total('whole') + head.seats.broken)
  -- With more entries than permits, each of those processes would take one beyond the budget.
  local entries = min(max(ours, min(inUse, 1)), others > 0 and max(limit - others, 1) or 1)
  local want = ceil(total('max') / max(entries, 1))
  local free, target = limit - theirs, limit
  if others >= limit then
    -- They run one load each whatever we do, so we take our proportion rather than nothing.
    -- An override must not give us more than their loads left us before it.
    target = ceil(limit * ours / (ours + others))
    local configured = lowestLimit() or limit
    target = others < configured and min(target, configured - others) or target
    free = target
  elseif others > 0 then
    target = evenSplit(members, entries, want, limit)
  end
  -- During the calm, processes that were in the ledger may be missing from it.
  local calm = now < ledger.calm
  state.members = calm and max(state.members, others) or others
  if calm and state.members > 0 then
    free = min(free, state.share)
  end
  if late and not request.strict then
    free = max(free, 1)
  end
  state.share = ours > 0 and min(target, max(inUse, free)) or 0
  state.limit, state.processes, state.entries = limit, processes, entries
  state.at, state.ownLimit = now, ownLimit
  writeReleased(ledger, entries, ownLimit, want, max(inUse, state.share))
end

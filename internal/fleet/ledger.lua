-- One member's turn at an origin's ledger, a hash:
--   <member>  "1 seq seen limit want held"
--   .calm     until when growth is frozen: no share grows past one, and nobody is presumed dead
--   .server   the run_id of the server that took the last turn
-- `held` is the most that a member may be running. It grows only here, and only
-- into what the others have reported giving up, so the sum stays within the limit.
-- Times are this server's, in milliseconds. Returns {share, target, processes, limit}.
-- A member whose name begins with + is a scan, which shares like any process.
local key, me, seq = KEYS[1], ARGV[1], tonumber(ARGV[2])
local myLimit, want, share, running = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local acked, channel, message = tonumber(ARGV[7]), ARGV[8], ARGV[9]
local DEAD, GAP, LATE, FREEZE_AFTER_BREAK, FREEZE_WHEN_NEW = 8000, 3000, 2000, 5000, 1500

local now = math.floor(time() / 1000)

-- A write first: a full server then allows the rest.
redis.call('HDEL', key, '.none')
local fields = redis.call('HGETALL', key)
local server = runID() or ''
local others, mine, growthFrozenUntil, lastSeen, lastServer = {}, nil, 0, 0, nil
for i = 1, #fields, 2 do
  local s, seen, limit, w, held = string.match(fields[i + 1], '^1 (%d+) (%d+) (%d+) (%d+) (%d+)')
  if fields[i] == '.calm' then
    growthFrozenUntil = tonumber(fields[i + 1]) or 0
  elseif fields[i] == '.server' then
    lastServer = fields[i + 1]
  elseif s then
    local m = {id = fields[i], seq = tonumber(s), seen = tonumber(seen), limit = tonumber(limit), want = tonumber(w), held = tonumber(held)}
    lastSeen = math.max(lastSeen, m.seen)
    if m.id == me then mine = m else others[#others + 1] = m end
  end
end
if mine and mine.seq >= seq then
  return redis.error_reply('ERR overtaken by a later turn')
end

-- Leaving. A member whose loads still run stays, wanting nothing, until it is dead.
if want == 0 then
  if running == 0 then
    redis.call('HDEL', key, me)
  elseif mine then
    redis.call('HSET', key, me, '1 ' .. int(seq) .. ' ' .. int(now) .. ' ' .. int(myLimit) .. ' 0 ' .. int(running))
  end
  redis.call('PUBLISH', channel, message)
  return {0, 0, 0, 0}
end

-- After a break that all members share, holders may be missing from the ledger or
-- look dead. One member's own trouble is none: it would keep the fleet from growing.
-- A missing ledger may be a new fleet or an emptied Redis.
local lost = (mine and mine.seq < acked) or (not mine and share > 0) or (lastServer and lastServer ~= server and lastSeen > 0)
if lost or (lastSeen > 0 and now - lastSeen > GAP) then
  growthFrozenUntil = math.max(growthFrozenUntil, now + FREEZE_AFTER_BREAK)
elseif lastServer ~= server then
  growthFrozenUntil = math.max(growthFrozenUntil, now + FREEZE_WHEN_NEW)
end

local members, limit, othersHeld, late = {{id = me, want = want}}, myLimit, 0, false
for _, m in ipairs(others) do
  if now - m.seen > DEAD and now >= growthFrozenUntil then
    redis.call('HDEL', key, m.id)
  else
    othersHeld = othersHeld + m.held
    late = late or now - m.seen > LATE
    if m.want > 0 then
      members[#members + 1] = m
      limit = math.min(limit, m.limit)
    end
  end
end

-- An even split, at least one each. What a member does not want goes to the rest.
table.sort(members, function(a, b)
  if a.want ~= b.want then return a.want < b.want end
  return a.id < b.id
end)
local total = math.max(limit, #members)
local left, target = total, 0
for i, m in ipairs(members) do
  target = math.min(m.want, math.floor(left / (#members - i + 1)))
  left = left - target
  if m.id == me then break end
end

local free = total - othersHeld
local least = string.sub(me, 1, 1) == '+' and 0 or 1 -- a scan can wait
if now < growthFrozenUntil then
  free = math.min(free, least)
end
-- A newcomer waits for the living to make room, but not for one that has gone silent.
if late then
  free = math.max(free, least)
end
-- Until the member has this reply it goes on with its old share.
local held = math.max(share, running)
share = math.min(target, math.max(share, free))
held = math.max(held, share)

redis.call('HSET', key, '.calm', int(growthFrozenUntil), '.server', server,
  me, '1 ' .. int(seq) .. ' ' .. int(now) .. ' ' .. int(myLimit) .. ' ' .. int(want) .. ' ' .. int(held))
redis.call('EXPIRE', key, 24 * 3600)
if not mine then
  redis.call('PUBLISH', channel, message)
end
local processes = 0
for _, m in ipairs(members) do
  if string.sub(m.id, 1, 1) ~= '+' then processes = processes + 1 end
end
return {share, target, processes, limit}

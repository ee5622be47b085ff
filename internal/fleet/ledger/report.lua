-- One member's report, and the ledger's answer. The types are in protocol.go.

-- How soon a member must report again, by what it has to keep up.
local RENEW_LOAN, RENEW_PROMISE, HEARTBEAT = 200, 300, 1000

-- The entry as the report describes it, before anything new is given.
local function entryAsReported(old)
  local m = old and copyOf(old) or {grant = 0, short = 0, seatShort = 0, since = now, waitingSince = now}
  m.seq, m.seen, m.at, m.scan, m.far = request.seq, now, now, request.scan, request.far
  m.limit, m.max, m.want, m.running = int(request.limit), request.max, request.want, request.running
  m.held = max(request.permits, request.running)
  m.whole, m.parts = request.seat.whole, {request.seat.part, 0}
  -- A time that the member worked out from another roster may be on another clock.
  m.fallback = request.epoch == head.epoch and min(request.fallback, now + FALLBACK) or 0
  return m
end

-- A member that knew an earlier roster shows that one was lost. What it brings back is
-- known not to be in use by the members that are still missing.
local function noteReturn(m)
  head.frozenUntil, head.strictUntil = head.began + FREEZE_AFTER_LOSS, head.began + DEAD
  local back = head.recovered or {whole = 0, parts = 0}
  head.recovered = {whole = back.whole + m.whole, parts = back.parts + sizeOf(m.parts[1])}
end

-- Members carry the override, so that it outlives a roster.
local function adoptOverride()
  local o = request.override
  if o and o.stamp > (head.override and head.override.stamp or 0) then
    head.override = {loads = o.loads, ends = now + o.lasts, stamp = o.stamp}
  end
end

-- The terms on which this report is answered.
--   budget        what the roster may grant in all
--   seatBudget    what it may deal as seats. An override does not raise it, as it could not end without Redis
--   wholeBudget   the most that all whole seats may come to
--   most          the most that this member may get
--   recovering    a roster was lost, and some seats are not back. Each member keeps to its own
--   certain       the totals show all that is in use
--   presumedFree  permits that count as free although they are held
--   rota          the members with parts are to use their shifts
local function currentTerms(swept)
  local budget = head.released.share
  local terms = {
    budget = budget, seatBudget = min(budget, lowestLimit() or budget),
    wholeBudget = math.huge, most = math.huge, certain = swept, presumedFree = 0,
  }
  -- A stray has a part, and is silent or far from Redis. It may be on the rota, so none of its
  -- permit can be lent. If that stops most of the budget, the others do better in shifts too.
  terms.rota = 2 * min(total('strays'), head.away.broken) > budget

  local back, loansEnded = head.recovered, now >= head.began + TERM
  if back and loansEnded and back.whole + back.parts / WHOLE >= terms.seatBudget then
    head.frozenUntil, head.strictUntil, head.recovered = 0, 0, nil
  end

  local cautious = request.strict or request.scan
  local frozen = now < (request.strict and head.strictUntil or head.frozenUntil)
  if frozen and back then
    terms.recovering, terms.wholeBudget, terms.certain = true, back.whole, swept and loansEnded
  elseif frozen then
    terms.most = (cautious or now < head.rollCallUntil) and 0 or 1 -- the fleet is probably new
  elseif not cautious and now >= head.resumed + GAP then
    -- If the silent hold everything, they have probably crashed and been replaced.
    local silent = total('heldByLate') + floor(head.late.broken - head.late.free / WHOLE)
    if silent >= max(budget, 1) then
      terms.presumedFree, terms.most = silent, 1
    end
  end
  return terms
end

local function nextReport(m, whole, part, terms, stay)
  local wait = HEARTBEAT
  local function within(ms, matters)
    if matters then
      wait = min(wait, max(ms, 0))
    end
  end
  local lends = part > 0 or m.grant < whole
  within(RENEW_PROMISE, lends or m.grant < m.want or m.whole == 0 or m.whole > whole or now < head.strictUntil)
  within(RENEW_LOAN, m.held > whole)
  within(50 + 5 * total('seatShort'), m.seatShort > 0 or not terms.certain)
  -- Its next report promises to stay off its seat.
  within(0, lends and isAway(m) and not (terms.recovering or stay or m.far))
  local quantumLeft = m.since + quantum(terms.budget) - now
  within(quantumLeft, m.grant > 0 and total('starving') > 0 and quantumLeft > 0)
  within(head.rollCallUntil - now, now < head.rollCallUntil)
  within(head.frozenUntil - now, now < head.frozenUntil)
  if overrideInForce() then
    within(head.override.ends - now, true)
  end
  return ceil(wait)
end

openRoster()
local swept = sweep()
local old = readEntry(request.id)
if request.epoch == head.epoch and old and old.seq < request.acked then
  startAnew(head.server) -- the server has lost writes that it had acknowledged
  old, swept = nil, true
elseif old and old.seq >= request.seq then
  saveRoster()
  return redis.error_reply('ERR overtaken by a later report')
end
adoptOverride()

local reported = entryAsReported(old)
if not old and request.epoch ~= '' and request.epoch ~= head.epoch and now < head.strictUntil then
  noteReturn(reported)
end
local gone = reported.max == 0 and reported.held == 0
if gone then
  recount(old, nil)
  storeEntry(request.id, old, nil)
else
  recount(old, reported)
end
shareWithReleased(overrideInForce() or lowestLimit() or request.limit)
local terms = currentTerms(swept)

local answer = {now = now, epoch = head.epoch, seat = {whole = 0, part = 0}, nextReport = HEARTBEAT}
if gone then
  wakeSmallestSeats(old and max(old.whole, 1) or 0)
else
  local m = copyOf(reported)
  addToTotals(reported, -1)
  local whole, part = chooseSeat(m, terms)
  reserveSeat(m, whole, part)
  if whole == 0 and part == 0 then
    answer.standIn = chooseStandIn(m, terms.seatBudget)
  else
    m.ticket = nil
  end
  answer.covered = chooseGrant(m, old, whole, terms)
  addToTotals(m, 1)
  recountParts(reported, m)
  storeEntry(request.id, old, m)

  answer.seat, answer.grant, answer.held = {whole = whole, part = part}, m.grant, m.held
  answer.stay = whole == 0 and (terms.recovering or terms.rota) or nil
  answer.contended = total('short') > m.short or nil
  answer.nextReport = nextReport(m, whole, part, terms, answer.stay)
  local lacking = total('short') - (terms.budget - permitsInUse())
  if m.short > 0 and lacking > 0 then
    recall(min(m.short, lacking))
  end
end
local free = terms.budget - permitsInUse()
if free > 0 and total('waiting') > 0 and terms.certain then
  wakeLine(free)
end
saveRoster()

answer.processes = total('members') - total('scans') + head.released.processes
answer.limit = head.released.limit
if head.override then
  local o = head.override
  answer.override = {loads = o.loads, lasts = max(o.ends - now, 0), stamp = o.stamp}
end
return {cjson.encode(answer)}

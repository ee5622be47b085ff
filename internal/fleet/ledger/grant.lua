-- Grants: what each member may run now. They follow the demand. The part of a grant that
-- is beyond the member's seat is a loan, which ends after TERM unless it is renewed.
-- In all of this file, the totals leave out the reporting member.

-- How long a member keeps a permit while others have none. A longer line makes it shorter,
-- so that the line moves in about this time. It always leaves time to take a lease first.
local LINE_TIME = 400
local function quantum(budget)
  return min(max(LINE_TIME * budget / max(total('starving'), 1), 50), 200) + 4 * request.roundTrip
end

-- Reports whether a member with no permit has waited for a whole quantum in vain.
local function othersStarve(budget, free)
  return total('starving') > max(free, 0) and now - tonumber(first(index.line, 1)[2]) >= quantum(budget)
end

-- What the member is due if all are served fairly, and what it may have if there is room.
local function fairShare(m, seat, terms)
  local budget, members = terms.budget, total('members') + 1
  -- A little is never lent, so that an idle member need not wait for a borrower's long loads.
  local reserve = total('members') > total('busy') and ceil(budget / 16) or 0
  local level = fairLevel(budget - reserve, total('modestWant'), total('greedyForPermits'), total('busy'))
  m.modestWant = m.want <= level or nil

  local idle = max(seat, members <= budget and 1 or 0, budget > terms.seatBudget and floor(budget / members) or 0)
  local most = min(m.max, terms.recovering and seat or terms.most)
  if m.far then
    most = min(most, max(seat, 1)) -- it could not renew a loan in time, and its loads would be cancelled
  end
  -- Scans are long, so together they leave a permit for loads.
  if m.scan and total('scanning') >= max(budget - 1, 1) then
    most = min(most, request.permits)
  end
  local due = min(m.want, max(seat, floor(level), 1), most)
  return due, min(max(due, idle, min(m.want, ceil(level))), most)
end

-- Sets the member's grant, and returns how many running loads it may count on for a TERM.
local function chooseGrant(m, old, seat, terms)
  local permits, budget = request.permits, terms.budget
  local room = terms.certain and budget + terms.presumedFree - permitsInUse() or 0
  local due, most = fairShare(m, seat, terms)
  local target = max(due, min(most, room - total('short')))
  if permits > 0 and not m.scan and now - m.since >= quantum(budget) and othersStarve(budget, room - m.held) then
    target, m.since = min(target, permits - 1), now
  end

  -- Each member ahead in the line has a claim on one of the free permits.
  local ahead = lineScore(old) and redis.call('ZRANK', index.line, request.id) or total('waiting')
  -- It keeps what it has if there is room, or if that was on its own seat already.
  local kept = min(permits, max(room, min(seat, request.seat.whole)))
  m.grant = min(target, max(kept, room - ahead))
  if m.grant > permits then
    m.since = now
  end

  local wasStarving = lineScore(old) and old.held == 0
  m.held = max(m.held, m.grant)
  m.short = terms.certain and max(due - m.held, 0) or 0
  if not lineScore(old) or m.grant > permits or m.held == 0 and not wasStarving then
    m.waitingSince = now
  end

  -- An owner that is away takes its seat back by the clock. Loads that are in its way must
  -- end first. An excess with any other cause, such as a lowered budget, is left to drain.
  -- What the owner is counted as holding is no guide: its report may have been slow to come.
  local inTheWay = min(max(m.held - room, 0), total('returning') + head.away.broken)
  return terms.certain and not terms.recovering and max(m.held - inTheWay, 0) or 0
end

-- Wakes members until they could give up as many permits as are needed.
local function recall(needed)
  local found = first(index.spare, min(needed, BATCH))
  for i = 1, #found, 2 do
    if needed > 0 and found[i] ~= request.id then
      redis.call('ZREM', index.spare, found[i])
      wake(found[i])
      needed = needed - (-tonumber(found[i + 1])) % IDLE
    end
  end
end

local function wakeLine(free)
  local found = first(index.line, min(free, BATCH))
  for i = 1, #found, 2 do
    wake(found[i])
  end
end

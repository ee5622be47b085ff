-- Seats: what each member may run when it cannot reach Redis. They follow the members,
-- and not the demand. In all of this file, the totals leave out the reporting member.

-- The depth of the smallest part that any of n members needs to be content with.
local function fairDepth(n, budget)
  local depth = 0
  while budget * 2 ^ depth < n and depth < 20 do
    depth = depth + 1
  end
  return depth
end

-- Wakes up to n of the members whose seats are larger than the given score in the index.
local function wakeLargestSeats(n, score)
  local found = first(index.seats, min(n, BATCH))
  for i = 1, #found, 2 do
    if tonumber(found[i + 1]) < score then
      wake(found[i])
    end
  end
end

local function wakeSmallestSeats(n)
  local found = last(index.seats, min(n, BATCH))
  for i = 1, #found, 2 do
    wake(found[i])
  end
end

-- An even split of whole permits. What one member cannot use goes to the rest.
local function chooseWhole(m, budget, free, most)
  local level = fairLevel(budget, total('modestMax'), total('greedyForSeats'), total('members'))
  local due = min(m.max, floor(level), most)
  local target = max(due, min(m.max, ceil(level), most, free - total('seatShort')))
  local whole = min(target, max(m.whole, free))
  m.modestMax, m.seatShort = m.max <= level or nil, max(due - whole, 0)
  if m.seatShort > 0 then
    wakeLargestSeats(m.seatShort, -due)
  end
  return whole
end

-- The largest part that would be free if the member gave its own back. Node 1 is a whole permit.
local function largestWithin(node, free)
  if free <= 0 and head.seats.free == 0 then
    return nil
  end
  local broken = head.seats.broken
  exchangeParts('seats', {node, 0}, NO_PARTS)
  local largest = free + broken - head.seats.broken > 0 and 1 or largestFreePart()
  exchangeParts('seats', NO_PARTS, {node, 0})
  return largest
end

-- Chooses a node for a member that has none, one whole permit, or a part.
local function chooseNode(m, budget, free)
  local node = m.whole > 0 and 1 or m.parts[1]
  local depth = fairDepth(total('members') + 1, budget)
  local needs = total('seatShort')
  local fairSize = WHOLE / 2 ^ depth
  local needy = sizeOf(node) < fairSize

  if free < (node == 1 and 1 or 0) then
    node = 0 -- the budget has been lowered, and only seats that are given up free whole permits
  elseif node ~= 1 and (needy or needs == 0) then
    local largest = largestWithin(node, free)
    if largest and sizeOf(largest) > sizeOf(node) then
      node = needy and largest * 2 ^ max(depth - depthOf(largest), 0) or largest
    end
  elseif needs > 0 and sizeOf(node) > fairSize then
    local wholes = free - (node == 1 and 1 or 0)
    local usable = wholes > 0 or sizeOf(largestFreePart() or 0) >= fairSize
    if not usable or wholes * WHOLE + head.seats.free < needs * fairSize then
      node = node * 2
    end
  end

  m.seatShort = sizeOf(node) < fairSize and 1 or 0
  if m.seatShort > 0 then
    wakeLargestSeats(1, depth > 0 and 2 ^ depth or -1)
  end
  return node
end

-- Returns the seat to offer, as whole permits and a part, of which one is zero.
local function chooseSeat(m, terms)
  local budget, n = terms.seatBudget, total('members') + 1
  local free = min(budget - head.seats.broken, terms.wholeBudget) - total('whole')
  m.seatShort = 0
  if m.max == 0 then
    return 0, 0
  elseif terms.most == 0 or budget == 0 or terms.recovering and (n > terms.wholeBudget or m.parts[1] > 0) then
    return m.whole, m.parts[1]
  end
  if n <= budget then
    local whole = chooseWhole(m, min(budget, terms.wholeBudget), free, terms.most)
    if whole > 0 or m.parts[1] == 0 then
      return whole, 0
    end
  end
  local node = chooseNode(m, budget, free)
  return node == 1 and 1 or 0, node > 1 and node or 0
end

-- A member that is not strict loads without Redis even if it has no seat. In a crowd it is
-- given shifts for that, which are reserved for nobody. They are dealt in turn, so that
-- those who wait for seats come to no more than the budget between them.
local function chooseStandIn(m, budget)
  local depth = fairDepth(total('members') + 1, max(budget, 1))
  if request.strict or m.scan or m.max == 0 or depth == 0 then
    return nil
  end
  if not m.ticket then
    head.tickets = (head.tickets or 0) + 1
    m.ticket = head.tickets
  end
  return 2 ^ depth + m.ticket % 2 ^ depth
end

-- Reserves both the seat that the member has and the one that it is offered.
local function reserveSeat(m, whole, part)
  local had = m.parts[1]
  m.whole = max(m.whole, whole)
  if m.whole > 0 then
    m.parts = NO_PARTS
  elseif had == 0 or part > 0 and contains(part, had) then
    m.parts = {part, 0}
  elseif part > 0 and not contains(had, part) then
    m.parts = {had, part}
  end
end

-- Parts of permits, for a fleet with more members than permits.
--
-- A part is a node of a binary tree over time. Node 1 is a whole permit, and nodes 2n and
-- 2n+1 are the halves of node n; rota.go says when each is on shift. A member can halve its
-- part, or move to a free one, without any other member's shifts changing. That is why
-- no two members can hold different rotas, whenever Redis dies. A rota that changed for
-- everyone at once might by then have reached only half of the fleet.
--
-- A pool is a buddy allocator of parts. `broken` counts the permits that it has broken
-- up, which is the most of its parts that are ever on shift together, and `free` is the
-- size of what is left of them. head.seats holds every part that is a member's seat,
-- head.away those whose members may be on the rota now, and head.late those of the silent.
--
-- A node's parent is found without floor, because the Lua of the embedded Redis overwrites
-- local variables when a call's result is assigned to a function's last parameter.

local WHOLE = 2 ^ 20 -- the size of a permit, so that sizes are integers

local function depthOf(node)
  local depth = 0
  while node > 1 do
    node, depth = (node - node % 2) / 2, depth + 1
  end
  return depth
end

local function sizeOf(node)
  return node > 0 and WHOLE / 2 ^ depthOf(node) or 0
end

local function contains(node, other)
  while other > node do
    other = (other - other % 2) / 2
  end
  return other == node
end

local function buddyOf(node)
  return node % 2 == 0 and node + 1 or node - 1
end

local function isFree(pool, node)
  return redis.call('HEXISTS', rosterKey, '.' .. pool .. ':' .. int(node)) == 1
end

local function addFree(pool, node, n)
  local field = '.' .. pool .. ':' .. int(node)
  local count = redis.call('HINCRBY', rosterKey, field, n)
  if count == 0 then
    redis.call('HDEL', rosterKey, field)
  end
  if pool == 'seats' then
    reindex(index.parts, int(node), count - n > 0 and node or nil, count > 0 and node or nil)
  end
  head[pool].free = head[pool].free + n * sizeOf(node)
end

-- Cuts the part out of the smallest free one that contains it, or else out of a new permit.
local function takePart(pool, node)
  while node > 1 and not isFree(pool, node) do
    addFree(pool, buddyOf(node), 1)
    node = (node - node % 2) / 2
  end
  if node > 1 then
    addFree(pool, node, -1)
  else
    head[pool].broken = head[pool].broken + 1
  end
end

local function givePart(pool, node)
  while node > 1 and isFree(pool, buddyOf(node)) do
    addFree(pool, buddyOf(node), -1)
    node = (node - node % 2) / 2
  end
  if node > 1 then
    addFree(pool, node, 1)
  else
    head[pool].broken = head[pool].broken - 1
  end
end

-- Replaces one pair of parts with another in a pool. Zero is for none.
local function exchangeParts(pool, old, new)
  if old[1] == new[1] and old[2] == new[2] then
    return
  end
  for _, node in ipairs(old) do
    if node > 0 then givePart(pool, node) end
  end
  for _, node in ipairs(new) do
    if node > 0 then takePart(pool, node) end
  end
end

local function largestFreePart()
  return tonumber(first(index.parts, 1)[1])
end

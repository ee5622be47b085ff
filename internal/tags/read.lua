-- Returns {now, the floor, the last number, the items after the given number}. An item is an id
-- and its number, and a space parts them. There is at most a page of them.
local after, PAGE = math.max(tonumber(ARGV[2]), floor), '2048'

local items = {}
if after < last then
  local found = redis.call('ZRANGEBYSCORE', log, '(' .. int(after), '+inf', 'WITHSCORES', 'LIMIT', '0', PAGE)
  for i = 1, #found, 2 do
    items[#items + 1] = found[i] .. int(tonumber(found[i + 1]))
  end
end
return {now, floor, last, table.concat(items, ' ')}

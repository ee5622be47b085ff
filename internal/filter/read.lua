-- Returns the filter's header, without its id unless it is to be trusted, or a
-- chunk of one edition's bits; else nothing.
local filter = KEYS[1]

if ARGV[1] == 'look' then
  local e = edition(filter)
  if not e then
    return {}
  end
  redis.call('EXPIRE', filter, DAY)
  return {trusted(filter, tonumber(ARGV[2])) and e.id or '', e.size, e.hashes, e.began, e.ended, time()}
end

local e, from, length = edition(filter), HEADER + tonumber(ARGV[3]), tonumber(ARGV[4])
if not e or e.id ~= ARGV[2] then
  return {}
end
return {redis.call('GETRANGE', filter, int(from), int(from + length - 1))}

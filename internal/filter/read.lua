-- Returns the filter's header, or a chunk of one edition's bits; else nothing.
if ARGV[1] == 'look' then
  local e = trusted(tonumber(ARGV[2]))
  if not e then
    return {}
  end
  redis.call('EXPIRE', filter, DAY)
  return {e.id, e.size, e.hashes, e.began, e.ended, time()}
end

local e, from, length = edition(), HEADER + tonumber(ARGV[3]), tonumber(ARGV[4])
if not e or e.id ~= ARGV[2] then
  return {}
end
return {redis.call('GETRANGE', filter, int(from), int(from + length - 1))}
